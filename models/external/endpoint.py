"""`openai:MODEL@URL`: a model behind vLLM or a compatible server."""

import base64
import mimetypes
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

from avconflict.harness.compute.replicas import scratch_folder
from avconflict.harness.data.datasets import DEMO_FILE
from avconflict.harness.data.prompting import Prompt
from avconflict.harness.media.clip import Clip
from avconflict.harness.media.for_programs import black_video_file, float_wav_file, video_file
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.external import KEY_VARIABLE, External
from avconflict.harness.model.jobs import Answer

from .chat import Chat, Completion, Refused
from .interface import ClipFailed, ModelUnusable

# vLLM fills in whatever a request leaves out from the model's generation config.
GREEDY = {"temperature": 0, "frequency_penalty": 0, "presence_penalty": 0, "repetition_penalty": 1.0}
LOG_PROBABILITIES = {"logprobs": True, "top_logprobs": 20}
# Newer servers read the first name, and older ones only the second.
SOUND_FLAGS = ("load_audio_from_video", "use_audio_in_video")
# Asking for sound may add a start and an end marker even if none arrives.
MARKER_TOKENS = 2
TRIAL_PROMPT = Prompt("Is there a sound?", 1)
TRIAL_FRAMES = range(2, 10)

Media = list[dict[str, Any]]
"""The parts of a message that hold the clip."""


class Endpoint:
    optional = ("video", "audio")
    takes_before = True

    def __init__(self, model: External, inputs: Inputs) -> None:
        self._chat = Chat(model, KEY_VARIABLE)
        self._url, self._inputs = self._chat.url, inputs
        self._senders = ThreadPoolExecutor(model.serving.requests_at_once)
        self._further: dict[str, Any] = {}
        try:
            self.hears = self._try_out()
            self._try_log_probabilities()
        except ClipFailed as error:
            raise ModelUnusable(str(error)) from None

    def answer(self, clip: Clip, prompts: list[Prompt]) -> list[Answer]:
        with scratch_folder() as folder:
            media = self._media(clip, folder)
        sound_in_video = self.hears and clip.has_picture and clip.has_sound

        def ask(prompt: Prompt) -> Answer:
            reply = self._complete(media, prompt, sound_in_video, self._inputs.frames)
            if reply.message.content is None and not reply.is_cut_off:
                raise ClipFailed(f"{self._url} gave no text (finish reason: {reply.finish_reason})")
            return reply.answer(prompt.options)

        return list(self._senders.map(ask, prompts))

    def _media(self, clip: Clip, folder: Path) -> Media:
        if clip.has_picture:
            return _video(video_file(clip, folder, float_sound=True))
        if not (self.hears and clip.has_sound):
            return []
        if sign := self._sign_of_dropping_sound_files:
            raise ModelUnusable(f"the server does not hear a sound without a video: {sign}")
        return _sound(float_wav_file(clip, folder))

    @cached_property
    def _sign_of_dropping_sound_files(self) -> str | None:
        with scratch_folder() as folder:
            sound = _sound(float_wav_file(_trial_clip(), folder))
        return self._sign_of_deafness(sound, False, self._count([], False, self._inputs.frames))

    def _try_out(self) -> bool:
        """Whether the server hears. Servers drop what they do not support without a word, but token counts show it."""
        clip = _trial_clip()
        with scratch_folder() as folder:
            soundless = _video(video_file(clip, folder, drop_sound=True))
        if self._inputs.frames:
            self._check_frame_count(self._inputs.frames)
        without = self._count(soundless, False, self._inputs.frames)
        sign = self._sign_of_deafness(_video(clip.path), True, without)
        if sign is None:
            return True
        if not self._inputs.mute:
            raise ModelUnusable(
                f"the server does not hear a video's sound: {sign}. "
                "To run it as a model that cannot hear, add --av-mute (in commands, --mute)"
            )
        return False

    def _try_log_probabilities(self) -> None:
        """Many servers give none, and some refuse a request for them."""
        self._further = LOG_PROBABILITIES
        try:
            self._complete([], TRIAL_PROMPT, False, None)
        except ClipFailed:
            self._further = {}

    def _check_frame_count(self, frames: int) -> None:
        """vLLM lowers a count above its own limit without a word, so the last frames must add tokens."""
        with scratch_folder() as folder:
            video = _video(black_video_file(2 * max(frames, *TRIAL_FRAMES), folder))
        counts = [self._count(video, False, few) for few in TRIAL_FRAMES]
        groups = [len(list(equal)) for _, equal in groupby(counts)]
        if len(groups) == 1:
            raise ModelUnusable(f"{self._url} ignores the frame count; set it on the server instead")
        # Many models take frames in groups, mostly pairs. The first and last groups seen may be partial.
        fewer = frames - max(groups[1:-1], default=2)
        if fewer >= TRIAL_FRAMES.start and self._count(video, False, fewer) == self._count(video, False, frames):
            raise ModelUnusable(
                f"{self._url} takes fewer than {frames} frames: they make as many prompt tokens as {fewer} do. "
                f"""Ask for fewer, or start vLLM with --media-io-kwargs '{{"video": {{"num_frames": {frames}}}}}'"""
            )

    def _sign_of_deafness(self, media: Media, sound_in_video: bool, without: int) -> str | None:
        try:
            with_sound = self._count(media, sound_in_video, self._inputs.frames)
        except Refused as error:
            return str(error)
        if with_sound > without + MARKER_TOKENS:
            return None
        return f"a clip takes {with_sound:,} prompt tokens with its sound and {without:,} without"

    def _count(self, media: Media, sound: bool, frames: int | None) -> int:
        tokens = self._complete(media, TRIAL_PROMPT, sound, frames).prompt_tokens
        if not tokens:
            raise ModelUnusable(f"{self._url} reports no prompt token counts, so what it takes in cannot be checked")
        return tokens

    def _complete(self, media: Media, prompt: Prompt, sound: bool, frames: int | None) -> Completion:
        prompt = prompt if media else prompt.joined()
        content = [*_text(prompt.before), *media, *_text(prompt.text)]
        messages: list[Any] = [{"role": "user", "content": content}]
        if self._inputs.system_prompt is not None:
            messages.insert(0, {"role": "system", "content": self._inputs.system_prompt})
        settings: dict[str, Any] = GREEDY | {"mm_processor_kwargs": dict.fromkeys(SOUND_FLAGS, sound)}
        if frames:
            settings["media_io_kwargs"] = {"video": {"num_frames": frames}}
        return self._chat.complete(messages, settings | self._further | {"max_tokens": prompt.max_new_tokens})


def _trial_clip() -> Clip:
    return Clip(min((DEMO_FILE.parent / "videos").iterdir()))


def _text(text: str) -> list[dict[str, Any]]:
    return [{"type": "text", "text": text}] if text else []


def _video(path: Path) -> Media:
    kind = mimetypes.guess_type(path)[0] or ""
    return _part("video_url", kind if kind.startswith("video/") else "video/mp4", path)


def _sound(path: Path) -> Media:
    return _part("audio_url", "audio/wav", path)


def _part(name: str, kind: str, path: Path) -> Media:
    return [{"type": name, name: {"url": f"data:{kind};base64,{base64.b64encode(path.read_bytes()).decode()}"}}]
