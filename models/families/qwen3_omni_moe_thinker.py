"""Qwen3-Omni's thinker, saved on its own."""

from avconflict.models.families.qwen3_omni_moe import load

__all__ = ["load"]
