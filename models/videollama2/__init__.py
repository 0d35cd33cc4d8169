"""The parts of VideoLLaMA2 that transformers does not have. Their tensors keep the makers' names and shapes."""
