"""Qwen2.5-Omni's thinker, saved on its own."""

from avconflict.models.families.qwen2_5_omni import load

__all__ = ["load"]
