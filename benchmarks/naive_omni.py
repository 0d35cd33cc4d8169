"""Qwen2.5-Omni on stock transformers, one question at a time. It uses nothing of avconflict's.

python -m naive_omni MODEL --device cpu     reads asked.json, and writes naive.json
"""

import json
import time
from pathlib import Path

import av
import numpy as np
import torch
import typer
from transformers import Qwen2_5OmniProcessor, Qwen2_5OmniThinkerForConditionalGeneration

SYSTEM = (
    "You are Qwen, a virtual human developed by the Qwen Team, Alibaba Group, "
    "capable of perceiving auditory and visual inputs, as well as generating text and speech."
)
# Each release of transformers reads the names that it knows.
SOUND_IN_VIDEO = {"use_audio_in_video": True, "audio_from_video_indices": [0]}


def media(path: str) -> dict:
    """Two frames a second, from the first to the last, and the whole sound."""
    with av.open(path) as clip:
        total, rate = clip.streams.video[0].frames, float(clip.streams.video[0].average_rate)
        picks = torch.linspace(0, total - 1, 2 * int(total / rate)).round().long().tolist()
        frames = [frame.to_ndarray(format="rgb24") for n, frame in enumerate(clip.decode(video=0)) if n in picks]
    with av.open(path) as clip:
        resampler = av.AudioResampler("s16", "mono", 16000)
        parts = [part.to_ndarray()[0] for frame in [*clip.decode(audio=0), None] for part in resampler.resample(frame)]
    sound = np.concatenate(parts).astype(np.float32) / 32768
    return {"videos": [np.stack(frames)], "audio": [sound], "fps": len(picks) / total * rate}


def main(folder: Path, device: str = "cpu") -> None:
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    processor = Qwen2_5OmniProcessor.from_pretrained(folder)
    model = Qwen2_5OmniThinkerForConditionalGeneration.from_pretrained(folder, dtype=dtype, device_map=device)
    ends = processor.tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|endoftext|>"])
    answers, times = [], []
    for path, text, limit in json.loads(Path("asked.json").read_text()):
        start = time.perf_counter()
        messages = [
            {"role": "system", "content": [{"type": "text", "text": SYSTEM}]},
            {"role": "user", "content": [{"type": "video"}, {"type": "text", "text": text}]},
        ]
        prompt = processor.apply_chat_template(messages, add_generation_prompt=True)
        inputs = processor(text=prompt, **media(path), **SOUND_IN_VIDEO, return_tensors="pt").to(device)
        options = {"use_audio_in_video": True, "max_new_tokens": limit, "do_sample": False, "eos_token_id": ends}
        tokens = model.generate(**inputs, **options)[0, inputs.input_ids.shape[1] :]
        answers.append(processor.tokenizer.decode(tokens, skip_special_tokens=True))
        times.append(time.perf_counter() - start)
    Path("naive.json").write_text(json.dumps({"answers": answers, "seconds_each": np.mean(times[1:] or times)}))


if __name__ == "__main__":
    typer.run(main)
