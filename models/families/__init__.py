"""One module per family, named after the `model_type` in its config."""
