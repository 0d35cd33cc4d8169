"""Contrastive decoders. Each says which extra passes a step needs, and how their logits combine."""
