"""Gemma 4 without towers: patches and samples are projected straight into the language model."""

from transformers import Gemma4UnifiedForConditionalGeneration, Gemma4UnifiedProcessor

from .gemma4 import Gemma4


class Gemma4Unified(Gemma4):
    model_class = Gemma4UnifiedForConditionalGeneration
    processor_class = Gemma4UnifiedProcessor
    windowed_blocks = False


load = Gemma4Unified.load
