"""Writes the benchmark model: a seeded VideoLLaMA2.1-AV that spends its FLOPs as the 7B does, at a hundredth the cost.

    python benchmarks/videollama2_model.py FOLDER [--full]

With --full it is the 7B's size, 17 GB. It answers Yes or No and then stops. Its answers mean nothing.
"""

import json
import math
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
import typer
from huggingface_hub import save_torch_state_dict
from tabulate import tabulate
from torch import Tensor
from transformers import Qwen2Config, Qwen2ForCausalLM, Qwen2Tokenizer

from avconflict.models.videollama2 import weights
from avconflict.models.videollama2.beats import Beats, BeatsSizes
from avconflict.models.videollama2.stc import StcConnector, mlp
from avconflict.models.videollama2.vision import VisionTower

ORACLE = Path(__file__).parents[1] / "tests" / "data" / "oracle"


@dataclass(frozen=True)
class Sizes:
    language: dict[str, Any]
    vision: dict[str, Any]
    beats: BeatsSizes
    shard: str


def _language(width: int, inner: int, heads: int, key_heads: int, head_size: int, words: int) -> dict[str, Any]:
    return {
        "hidden_size": width,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "head_dim": head_size,
        "vocab_size": words,
    }


def _vision(width: int, inner: int, heads: int) -> dict[str, Any]:
    return {"hidden_size": width, "intermediate_size": inner, "num_attention_heads": heads, "num_hidden_layers": 27}


FULL = Sizes(_language(3584, 18944, 28, 4, 128, 152064), _vision(1152, 4304, 16), BeatsSizes(), "5GB")
# Attention's cost falls with the width, and that of linear layers with its square. So to keep its share, attention
# is one narrow head. The vision tower keeps its 27 layers, so that skipping the last saves no more than it really does.
SMALL = Sizes(
    _language(384, 2016, 1, 1, 32, 14336),
    _vision(64, 416, 1),
    BeatsSizes(patch_width=64, width=64, inner=256, heads=1, layers=5),
    "50MB",
)

FRAMES, PATCHES, VIDEO_TOKENS, AUDIO_TOKENS = 8, 729, 676, 1496
POSITIONS = 2186 + 20
# By the start of a tensor's name: the part that it belongs to, the rows that pass through it, and the keys that a
# query sees. The first match counts.
USES: dict[str, tuple[str, int, float]] = {
    "model.layers.": ("language model, linear", POSITIONS, POSITIONS / 2),
    "lm_head.": ("output head", POSITIONS, 0),
    f"{weights.VISION}encoder.": ("vision tower and connector", FRAMES * PATCHES, PATCHES),
    f"{weights.VISION}embeddings.patch": ("vision tower and connector", FRAMES * PATCHES, 0),
    f"{weights.VIDEO_PROJECTOR}s1.": ("vision tower and connector", FRAMES * PATCHES, 0),
    weights.VIDEO_PROJECTOR: ("vision tower and connector", VIDEO_TOKENS, 0),
    weights.BEATS: ("BEATs and its projector", AUDIO_TOKENS, AUDIO_TOKENS),
    weights.AUDIO_PROJECTOR: ("BEATs and its projector", AUDIO_TOKENS, 0),
}
NOT_PER_ROW = (".se.", "predictor", "relative_attention_bias")


def empty_model(folder: Path, sizes: Sizes) -> dict[str, Tensor]:
    """Writes all but the weights, and returns the tensors without their values."""
    transformers.logging.set_verbosity_error()
    width, vision_width = sizes.language["hidden_size"], sizes.vision["hidden_size"]
    shutil.copytree(ORACLE / "manifest", folder, ignore=shutil.ignore_patterns("tensors.json"))
    _amend(folder / "config.json", sizes.language | {"mm_hidden_size": vision_width})
    _amend(folder / "config.json", {"mm_hidden_size_a": sizes.beats.width, "hidden_size_a": width})
    _amend(folder / "siglip" / "config.json", {"vision_config": sizes.vision | {"image_size": 384, "patch_size": 14}})
    with torch.device("meta"):
        parts = {
            "": Qwen2ForCausalLM(Qwen2Config(**sizes.language, num_hidden_layers=28)),
            weights.VISION: VisionTower(folder / "siglip", -2).model,
            weights.VIDEO_PROJECTOR: StcConnector(vision_width, width, padding=0),
            weights.BEATS: Beats(sizes.beats),
            weights.AUDIO_PROJECTOR: mlp(sizes.beats.width, width),
        }
    return weights.named_tensors(parts)


def write_model(folder: Path, sizes: Sizes = SMALL, device: str = "cpu") -> dict[str, Sequence[int]]:
    """Returns the shape of each tensor. The weights are drawn on `device`."""
    random = torch.Generator(device).manual_seed(0)
    tensors = {name: _draw(name, empty.shape, random).cpu() for name, empty in empty_model(folder, sizes).items()}
    _answer_yes_or_no(tensors, Qwen2Tokenizer.from_pretrained(folder))
    save_torch_state_dict(tensors, folder, max_shard_size=sizes.shard)
    save_torch_state_dict(weights.under("model.vision_tower.vision_tower.", tensors), folder / "siglip")
    return {name: tensor.shape for name, tensor in tensors.items()}


def flops(shapes: Mapping[str, Sequence[int]]) -> Counter[str]:
    """Of the matrix products for one question in the authors' loop, by part."""
    totals: Counter[str] = Counter()
    for name, shape in shapes.items():
        use = next((use for start, use in USES.items() if name.startswith(start)), None)
        if use and len(shape) > 1 and not any(mark in name for mark in NOT_PER_ROW):
            part, rows, keys = use
            totals[part] += 2 * rows * math.prod(shape)
            if name.endswith("q_proj.weight"):
                totals[part.replace("linear", "attention")] += round(4 * rows * keys * shape[0])
    return totals


def _amend(path: Path, changes: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(json.loads(path.read_text()) | changes, indent=2))


def _draw(name: str, shape: torch.Size, random: torch.Generator) -> Tensor:
    noise = torch.randn(shape, generator=random, device=random.device)
    if len(shape) == 1:
        return (name.endswith("weight") + 0.02 * noise).bfloat16()
    return noise.div_(math.sqrt(math.prod(shape[1:]))).bfloat16()


def _answer_yes_or_no(tensors: dict[str, Tensor], tokenizer: Qwen2Tokenizer) -> None:
    """No layer writes to the first channel, so it can tell the head whether the last token was the answer."""
    for name, tensor in tensors.items():
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            tensor[0] = 0
    yes, no = (tokenizer.get_vocab()[word] for word in ("Yes", "No"))
    embeddings, head = tensors["model.embed_tokens.weight"], tensors["lm_head.weight"]
    embeddings[:, 0] = -1
    embeddings[[yes, no], 0] = 1000
    direction = head[yes].clone()
    head.zero_()
    head[yes], head[no] = direction, -direction
    head[:, 0] = 0
    head[tokenizer.eos_token_id, 0] = 1


def main(folder: Path, full: bool = False, device: str = "cpu") -> None:
    shapes = write_model(folder, FULL if full else SMALL, device)
    real, ours = flops(json.loads((ORACLE / "real_shapes.json").read_text())), flops(shapes)
    rows = [[part, f"{real[part] / real.total():.1%}", f"{ours[part] / ours.total():.1%}"] for part in real]
    rows.append(["GFLOP a question", f"{real.total() / 1e9:,.0f}", f"{ours.total() / 1e9:,.0f}"])
    print(tabulate(rows, ["", "7B", "benchmark model"], colalign=["left", "right", "right"]))


if __name__ == "__main__":
    typer.run(main)
