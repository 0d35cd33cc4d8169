"""A pytest-style benchmark harness for audio-visual LLMs."""
