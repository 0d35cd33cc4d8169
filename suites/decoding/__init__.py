"""Do contrastive decoders help, and do they still answer as they did?"""
