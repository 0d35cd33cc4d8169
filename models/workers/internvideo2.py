"""Answers avconflict's questions with InternVideo2 chat, which sees frames and hears nothing."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

FRAMES = 8
SIDE = 224
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
GREEDY = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0}


def pick_frames(total: int, count: int) -> list[int]:
    """One frame near the middle of each of `count` equal segments, rounded as on the model card."""
    segment = (total - 1) / count
    return [int(segment / 2) + round(segment * index) for index in range(count)]


def tiled_views(frames: Tensor) -> Tensor:
    """(T, 3, H, W) bytes to (1, 3 views, T, 3, 224, 224): the left half, the right half and the whole."""
    import torch
    from torch.nn.functional import interpolate
    from torchvision.transforms.functional import normalize

    wide = normalize(interpolate(frames.float(), (SIDE, 2 * SIDE), mode="bicubic") / 255, **IMAGENET)
    whole = interpolate(wide, (SIDE, SIDE), mode="bicubic")
    return torch.stack([*wide.split(SIDE, dim=-1), whole])[None]


def centre_view(frames: Tensor) -> Tensor:
    """(T, 3, H, W) bytes to (T, 3, 224, 224): the largest central square."""
    from torchvision import transforms

    resized = transforms.Resize(SIDE, transforms.InterpolationMode.BICUBIC)(frames.float() / 255)
    return transforms.Normalize(**IMAGENET)(transforms.CenterCrop(SIDE)(resized))


VIEWS = {"hd": tiled_views, "plain": centre_view}


def check_code_is_local(checkpoint: Path) -> None:
    """Trusting a folder's code must not extend to code that its settings fetch from elsewhere."""
    settings = {name: json.loads((checkpoint / name).read_text()) for name in ("config.json", "tokenizer_config.json")}
    for name, content in settings.items():
        if "--" in json.dumps(content.get("auto_map")):
            raise ValueError(f"the auto_map in {checkpoint / name} names code outside the folder")
    if settings["config.json"].get("model_config", {}).get("llm", {}).get("name") != "mistral_7b":
        raise ValueError(f"{checkpoint} is not an InternVideo2 chat checkpoint built on Mistral")


class InternVideo2:
    def __init__(self, checkpoint: Path, variant: str) -> None:
        import torch
        from transformers import AutoModel, AutoTokenizer

        self.views = VIEWS[variant]
        self.tokenizer = AutoTokenizer.from_pretrained(str(checkpoint), trust_remote_code=True, use_fast=False)
        model, report = AutoModel.from_pretrained(
            str(checkpoint), torch_dtype=torch.bfloat16, trust_remote_code=True, output_loading_info=True
        )
        if missing := report["missing_keys"]:
            raise ValueError(f"{checkpoint} lacks {len(missing)} tensors, such as {missing[0]}")
        self.model = model.eval().to("cuda" if torch.cuda.is_available() else "cpu")

    def __call__(self, request: dict[str, Any]) -> list[str]:
        import decord
        import torch

        reader = decord.VideoReader(request["video"], num_threads=1)
        frames = reader.get_batch(pick_frames(len(reader), request["frames"] or FRAMES)).asnumpy()
        views = self.views(torch.from_numpy(frames).permute(0, 3, 1, 2)).to(self.model.device, torch.bfloat16)
        with torch.no_grad():
            return [self.ask(views, question, request["system_prompt"]) for question in request["questions"]]

    def ask(self, views: Tensor, question: dict[str, Any], instruction: str | None) -> str:
        return self.model.chat(
            self.tokenizer,
            msg="",
            user_prompt=question["text"],
            media_type="video",
            media_tensor=views,
            instruction=instruction,
            chat_history=[],  # The default list is shared between calls.
            generation_config={**GREEDY, "max_new_tokens": question["max_new_tokens"]},
        ).strip()


def send(**message: Any) -> None:
    print("\n@avconflict " + json.dumps(message), flush=True)


def serve(answer: Callable[[dict[str, Any]], list[str]]) -> None:
    for request in map(json.loads, sys.stdin):
        try:
            send(id=request["id"], answers=answer(request))
        except Exception as error:
            send(id=request["id"], error=f"{type(error).__name__}: {error}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", type=Path, required=True, help="a downloaded checkpoint; its code is run")
    parser.add_argument("--variant", choices=VIEWS, required=True, help="hd for InternVideo2_chat_8B_HD")
    options = parser.parse_args()
    checkpoint = options.checkpoint.resolve()
    try:
        check_code_is_local(checkpoint)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    send(protocol=1, hears=False, weights=[str(Path(__file__).resolve()), str(checkpoint)])
    serve(InternVideo2(checkpoint, options.variant))


if __name__ == "__main__":
    main()
