"""Qwen2.5-Omni's thinker, saved on its own."""

from .qwen2_5_omni import load

__all__ = ["load"]
