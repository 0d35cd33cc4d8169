"""Answers avconflict's questions with video-SALMONN 2+, from a checkout of bytedance/video-SALMONN-2."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

# The makers' evaluation settings.
FEWEST_FRAMES, MOST_FRAMES = 16, 768
SECONDS_PER_FRAME = 0.1
PIXELS = 61250
MEDIA_MARKERS = ("<video>", "<image>", "<audio>")


def check_request(request: dict[str, Any]) -> None:
    if request["system_prompt"] is not None:
        raise ValueError("video-SALMONN 2+ takes no system prompt: its makers' code fixes one")
    for marker in MEDIA_MARKERS:
        if any(marker in question.get("before", "") + question["text"] for question in request["questions"]):
            raise ValueError(f"a question holds {marker}, which video-SALMONN 2+ would replace with media")


def load_model(checkpoint: Path) -> Any:
    import torch
    from liger_kernel.transformers.qwen2vl_mrope import liger_multimodal_rotary_pos_emb
    from liger_kernel.transformers.rms_norm import LigerRMSNorm
    from liger_kernel.transformers.swiglu import LigerSwiGLUMLP
    from qwenvl.model import modeling_qwen2_5_vl as modeling
    from transformers import GenerationConfig

    # The makers evaluate with these kernels, which round differently from the plain layers.
    modeling.apply_multimodal_rotary_pos_emb = liger_multimodal_rotary_pos_emb
    modeling.Qwen2RMSNorm = LigerRMSNorm
    modeling.Qwen2MLP = LigerSwiGLUMLP
    model, report = modeling.video_SALMONN2_plus.from_pretrained(
        str(checkpoint), attn_implementation="flash_attention_2", torch_dtype=torch.bfloat16, output_loading_info=True
    )
    if missing := report["missing_keys"]:
        raise ValueError(f"{checkpoint} lacks {len(missing)} tensors, such as {missing[0]}")
    # Keeping only the special tokens leaves greedy decoding, whatever sampling or penalty the checkpoint asks for.
    saved = model.generation_config
    model.generation_config = GenerationConfig(eos_token_id=saved.eos_token_id, pad_token_id=saved.pad_token_id)
    return model.cuda()


class VideoSalmonn2Plus:
    def __init__(self, code: Path, checkpoint: Path) -> None:
        sys.path.insert(0, str(code))
        from qwenvl.data.dataset import LazySupervisedDataset
        from qwenvl.data.image_processing_qwen2_vl_fast import Qwen2VLImageProcessorFast
        from qwenvl.train.argument import DataArguments
        from transformers import AutoTokenizer, WhisperFeatureExtractor

        settings = DataArguments(
            base_interval=SECONDS_PER_FRAME, max_pixels=PIXELS, video_max_frame_pixels=PIXELS, run_test=True
        )
        settings.model_type = "qwen2.5vl"
        settings.image_processor = Qwen2VLImageProcessorFast.from_pretrained(str(checkpoint))
        settings.audio_processor = WhisperFeatureExtractor(
            **{
                name: getattr(settings, name)
                for name in ("feature_size", "sampling_rate", "hop_length", "chunk_length")
            }
        )
        self.tokenizer: Any = AutoTokenizer.from_pretrained(str(checkpoint), model_max_length=131072, use_fast=False)
        self.new_dataset = lambda: LazySupervisedDataset(self.tokenizer, settings)
        self.model = load_model(checkpoint)

    def __call__(self, request: dict[str, Any]) -> list[str]:
        check_request(request)
        dataset = self.read_clip(request["video"], request["audio"], request["frames"])
        return [self.ask(dataset, question) for question in request["questions"]]

    def read_clip(self, video: str, audio: str, frames: int | None) -> Any:
        """The makers' dataset object, with the clip decoded once in place of its readers."""
        from torchcodec.decoders import VideoDecoder

        if frames and frames > (total := VideoDecoder(video).metadata.num_frames):
            raise ValueError(f"{frames} frames were asked for and the clip has {total}")
        dataset = self.new_dataset()
        dataset.data_args.video_min_frames = frames or FEWEST_FRAMES
        dataset.data_args.video_max_frames = frames or MOST_FRAMES
        picture = dataset.video_torchcodec(video)  # process_video would fall back to a reader that picks other frames.
        sound = dataset.process_audio(audio)
        if sound[0] is None:  # It swallows every error, and the model would then answer without the sound.
            raise ValueError(f"video-SALMONN 2+ could not read the sound in {audio}")
        dataset.process_video, dataset.process_audio = (lambda _: picture), (lambda _: sound)
        return dataset

    def ask(self, dataset: Any, question: dict[str, Any]) -> str:
        import torch

        asked = question.get("before", "") + "<video>\n" + question["text"]
        turns = [{"from": "human", "value": asked}, {"from": "gpt", "value": ""}]
        item = dataset._get_item({"video": "", "use_audio": True, "conversations": turns})
        inputs = {name: value.cuda() for name, value in item.items() if isinstance(value, torch.Tensor)}
        (tokens,) = self.model.generate(**inputs, max_new_tokens=question["max_new_tokens"])
        answer = tokens[inputs["input_ids"].shape[1] :]
        return self.tokenizer.decode(answer, skip_special_tokens=True, clean_up_tokenization_spaces=False).strip()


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
    parser.add_argument("--repo", type=Path, required=True, help="the checkout; its code is run")
    parser.add_argument("--checkpoint", type=Path, required=True, help="a downloaded checkpoint whose name ends _full")
    options = parser.parse_args()
    code, checkpoint = options.repo.resolve() / "video_SALMONN2_plus", options.checkpoint.resolve()
    if missing := [str(path) for path in (code / "qwenvl", checkpoint / "config.json") if not path.exists()]:
        parser.error("not found: " + ", ".join(missing))
    weights = [Path(__file__).resolve(), checkpoint, *sorted(code.glob("qwenvl/**/*.py"))]
    send(protocol=1, hears=True, takes_before=True, weights=[str(path) for path in weights])
    serve(VideoSalmonn2Plus(code, checkpoint))


if __name__ == "__main__":
    main()
