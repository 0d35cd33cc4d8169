"""Builds the LoRA variants that the suites evaluate."""
