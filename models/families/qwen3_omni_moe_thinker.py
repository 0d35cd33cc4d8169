"""Qwen3-Omni's thinker, saved on its own."""

from .qwen3_omni_moe import load

__all__ = ["load"]
