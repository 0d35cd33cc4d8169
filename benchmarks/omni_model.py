"""Writes a seeded Qwen2.5-Omni that transformers and vLLM both load, and prints where its work goes.

python benchmarks/omni_model.py FOLDER [--shape narrow|proportioned|shallow|full]
"""

import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
import typer
from safetensors.torch import load_file, save_file
from tabulate import tabulate
from transformers import AutoTokenizer

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.tiny_omni import write_qwen25_omni

# A 30-second clip of 640x360, at two frames a second.
PAIRS, PATCHES_PER_PAIR, SOUND_FRAMES, TOKENS = 30, 46 * 26, 1500, 9800
PATCH_VALUES, MERGED, WINDOW, SOUND_WINDOW, MEL_BINS = 3 * 2 * 14 * 14, 4, 64, 100, 128
BLOCKS_PER_FULL_ATTENTION = 8


@dataclass(frozen=True)
class Part:
    layers: int
    width: int
    mlp: int
    heads: int


@dataclass(frozen=True)
class Shape:
    text: Part
    key_heads: int
    vocabulary: int
    vision: Part
    audio: Part
    spread: float = 0.05

    @property
    def unwindowed(self) -> list[int]:
        """The vision blocks that attend to a whole pair of frames, counted back from the last."""
        return sorted(range(self.vision.layers - 1, -1, -BLOCKS_PER_FULL_ATTENTION))


SHAPES = {
    # A sixteenth of each width. That overweights attention, decoding and whatever is paid for each call.
    "narrow": Shape(Part(28, 224, 1184, 7), 1, 9504, Part(32, 80, 216, 1), Part(32, 80, 320, 1)),
    # A 28th of each part's work. vLLM's heads must fill the width, so only a wide MLP gives the linear layers theirs.
    "proportioned": Shape(Part(28, 128, 21504, 1), 1, 152064, Part(32, 240, 544, 3), Part(32, 256, 864, 4)),
    # The real widths, and so the real kernels, at a seventh of the depth.
    "shallow": Shape(Part(4, 3584, 18944, 28), 4, 21760, Part(4, 1280, 3420, 16), Part(4, 1280, 5120, 20), 0.02),
    "full": Shape(Part(28, 3584, 18944, 28), 4, 152064, Part(32, 1280, 3420, 16), Part(32, 1280, 5120, 20), 0.02),
}


def write_omni_model(folder: Path, shape: Shape = SHAPES["narrow"]) -> None:
    text, vision, audio = shape.text, shape.vision, shape.audio
    write_qwen25_omni(
        folder,
        {
            "num_hidden_layers": text.layers,
            "hidden_size": text.width,
            "intermediate_size": text.mlp,
            "num_attention_heads": text.heads,
            "num_key_value_heads": shape.key_heads,
            "vocab_size": shape.vocabulary,
        },
        {
            "depth": vision.layers,
            "hidden_size": vision.width,
            "intermediate_size": vision.mlp,
            "num_heads": vision.heads,
            "fullatt_block_indexes": shape.unwindowed,
        },
        {
            "encoder_layers": audio.layers,
            "d_model": audio.width,
            "encoder_ffn_dim": audio.mlp,
            "encoder_attention_heads": audio.heads,
        },
        spread=shape.spread,
        talker=False,
    )
    # The full model's class insists on its default voice, even without a talker.
    torch.save({"Chelsie": {}}, folder / "spk_dict.pt")


def flops(shape: Shape) -> Counter[str]:
    """Of the matrix products for one question on that clip, by part."""
    text, vision, audio = shape.text, shape.vision, shape.audio
    windowed = vision.layers - len(shape.unwindowed)
    per_patch = (
        PATCH_VALUES * vision.width
        + vision.layers * vision.width * (4 * vision.width + 3 * vision.mlp)
        + 2 * vision.width * (windowed * WINDOW + len(shape.unwindowed) * PATCHES_PER_PAIR)
        + vision.width * (MERGED * vision.width + text.width)
    )
    per_sound_frame = audio.width * (
        3 * (2 * MEL_BINS + audio.width) + audio.layers * 2 * (2 * audio.width + audio.mlp + SOUND_WINDOW)
    )
    keys = text.width // text.heads * shape.key_heads
    products = {
        "vision tower": PAIRS * PATCHES_PER_PAIR * per_patch,
        "audio tower": SOUND_FRAMES * per_sound_frame,
        "linear layers": TOKENS * text.layers * text.width * (2 * text.width + 2 * keys + 3 * text.mlp),
        "attention": TOKENS**2 * text.layers * text.width,
        "head": shape.vocabulary * text.width,
    }
    return Counter({part: 2 * count for part, count in products.items()})


def answer_a_or_b(folder: Path) -> None:
    """Among a whole vocabulary of random logits, half precision would often change which is best."""
    weights = load_file(folder / "model.safetensors")
    head = weights["thinker.lm_head.weight"]
    a, b = AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids(["A", "B"])
    weights["thinker.lm_head.weight"] = torch.zeros_like(head)
    weights["thinker.lm_head.weight"][[a, b]] = torch.stack([head[a], -head[a]])
    save_file(weights, folder / "amended", {"format": "pt"})
    (folder / "amended").replace(folder / "model.safetensors")


def main(
    folder: Path,
    shape: Literal["narrow", "proportioned", "shallow", "full"] = "narrow",
    device: str = "cpu",
    two_letters: bool = False,
) -> None:
    if shape == "full":
        torch.set_default_dtype(torch.bfloat16)
    with torch.device(device):
        write_omni_model(folder, SHAPES[shape])
    if two_letters:
        answer_a_or_b(folder)
    both = flops(SHAPES["full"]), flops(SHAPES[shape])
    rows = [[part, *(f"{own[part] / own.total():.2%}" for own in both)] for part in both[0]]
    rows.append(["TFLOP a clip", *(f"{own.total() / 1e12:,.1f}" for own in both)])
    print(tabulate(rows, ["", "7B", shape], colalign=["left", "right", "right"]))


if __name__ == "__main__":
    typer.run(main)
