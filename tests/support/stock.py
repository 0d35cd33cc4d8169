"""What transformers alone makes of the same models and clips."""

import av
import numpy as np
import torch
import transformers

from .families import MODELS, QUESTIONS, STEPS

QWEN_SYSTEM = (
    "You are Qwen, a virtual human developed by the Qwen Team, Alibaba Group, capable of perceiving auditory and "
    "visual inputs, as well as generating text and speech."
)


def stock_model(name, folder):
    return getattr(transformers, MODELS[name][1]).from_pretrained(folder)


def stock_sound(path):
    with av.open(path) as file:
        resampler = av.AudioResampler("s16", "mono", 16000)
        pieces = [piece for frame in [*file.decode(audio=0), None] for piece in resampler.resample(frame)]
    return np.concatenate([piece.to_ndarray()[0] for piece in pieces]).astype(np.float32) / 32768


def stock_inputs(name, folder, path, question, system=None, sound_path=None, before="", count=None):
    """The processor opens the file and picks the frames. Its own sound loaders need FFmpeg's libraries."""

    def qwens_picks(metadata, **_):
        total = metadata.total_num_frames
        return np.linspace(0, total - 1, count or int(total / metadata.fps) * 2).round().astype(int)

    processor, picks = transformers.AutoProcessor.from_pretrained(folder), qwens_picks if "qwen" in name else None
    frames, metadata = transformers.video_utils.load_video(str(path), backend="pyav", sample_indices_fn=picks)
    sound = stock_sound(sound_path or path)
    if name == "llava":
        text = f"{system + ' ' if system else ''}USER: {before}<video>\n{question} ASSISTANT:"
        return processor(text=text, videos=frames[np.linspace(0, len(frames) - 1, 8, dtype=int)], return_tensors="pt")

    separate_sound = [{"type": "audio"}] if name in ("gemma", "gemma-unified") else []
    messages = [{"role": "user", "content": [{"type": "video"}, *separate_sound, {"type": "text", "text": question}]}]
    messages[0]["content"][:0] = [{"type": "text", "text": before}] * bool(before)
    if system := system or (name == "qwen2.5" and QWEN_SYSTEM):
        content = system if name.startswith("gemma") else [{"type": "text", "text": system}]
        messages.insert(0, {"role": "system", "content": content})
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    if name.startswith("gemma"):
        sounds = [sound] if separate_sound else None
        return processor(text=text, videos=[frames], video_metadata=[metadata], audio=sounds, return_tensors="pt")

    seconds = metadata.total_num_frames / metadata.fps
    options = {"use_audio_in_video": True, "audio_from_video_indices": [0], "fps": len(frames) / seconds}
    batch = processor(text=text, videos=[frames], audio=[sound], return_tensors="pt", **options)
    return {**batch, "use_audio_in_video": True}


def stock_inputs_without(name, folder, part, path):
    """With only the file's "video" or its "audio", or with None the text alone."""
    processor = transformers.AutoProcessor.from_pretrained(folder)
    if name == "llava":
        return processor(text=f"USER: {QUESTIONS[0]} ASSISTANT:", return_tensors="pt")
    messages = [{"role": "system", "content": [{"type": "text", "text": QWEN_SYSTEM}]}] * (name == "qwen2.5")
    content = [{"type": part}] * bool(part) + [{"type": "text", "text": QUESTIONS[0]}]
    text = processor.apply_chat_template([*messages, {"role": "user", "content": content}], add_generation_prompt=True)
    media = {"audio": [stock_sound(path)]} if part == "audio" else {}
    if part == "video":
        frames, metadata = transformers.video_utils.load_video(str(path), backend="pyav")
        seconds = len(frames) / metadata.fps
        picks = np.linspace(0, len(frames) - 1, int(seconds) * 2).round().astype(int)
        qwen = {"videos": [frames[picks]], "fps": len(picks) / seconds}
        media = qwen if name.startswith("qwen") else {"videos": [frames], "video_metadata": [metadata]}
    return processor(text=text, **media, return_tensors="pt")


def stock_logits(model, inputs):
    options = {"max_new_tokens": STEPS, "do_sample": False, "eos_token_id": None}
    return torch.cat(model.generate(**inputs, **options, output_logits=True, return_dict_in_generate=True).logits)
