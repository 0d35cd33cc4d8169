"""`openai:MODEL@URL`: a model behind vLLM or a compatible server."""

import base64
import mimetypes
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from openai.types.chat import ChatCompletion

from avconflict.harness.datasets import DEMO_FILE
from avconflict.harness.external import KEY_VARIABLE, External
from avconflict.harness.jobs import Answer
from avconflict.harness.media.clip import Clip
from avconflict.harness.replicas import scratch_folder
from avconflict.harness.settings import Inputs, Prompt
from avconflict.models.external.chat import Chat, Refused
from avconflict.models.external.interface import ClipFailed, ModelUnusable
from avconflict.models.external.media_files import video_file

# vLLM fills in whatever a request leaves out from the model's generation config.
GREEDY = {"temperature": 0, "frequency_penalty": 0, "presence_penalty": 0, "repetition_penalty": 1.0}
# Newer servers read the first name, and older ones only the second.
SOUND_FLAGS = ("load_audio_from_video", "use_audio_in_video")
# Asking for sound may add a start and an end marker even if none arrives.
MARKER_TOKENS = 2
TRIAL_PROMPT = Prompt("Is there a sound?", 1)
TRIAL_FRAMES = (2, 8)


class Endpoint:
    def __init__(self, model: External, inputs: Inputs) -> None:
        self._chat = Chat(model, KEY_VARIABLE)
        self._url, self._inputs = self._chat.url, inputs
        self._senders = ThreadPoolExecutor(model.serving.requests_at_once)
        try:
            self.hears = self._try_out()
        except ClipFailed as error:
            raise ModelUnusable(str(error)) from None

    def answer(self, clip: Clip, prompts: list[Prompt]) -> list[Answer]:
        with scratch_folder() as folder:
            video = _data_url(video_file(clip, folder))

        def ask(prompt: Prompt) -> Answer:
            choice = self._complete(video, prompt, self.hears, self._inputs.frames).choices[0]
            if choice.message.content is None and choice.finish_reason != "length":
                raise ClipFailed(f"{self._url} gave no text (finish reason: {choice.finish_reason})")
            return Answer(choice.message.content or "", truncated=choice.finish_reason == "length")

        return list(self._senders.map(ask, prompts))

    def _try_out(self) -> bool:
        """Whether the server hears. Servers drop what they do not support without a word, but token counts show it."""
        clip = Clip(min((DEMO_FILE.parent / "videos").iterdir()))
        with scratch_folder() as folder:
            soundless = _data_url(video_file(clip, folder, drop_sound=True))
        if self._inputs.frames and len({self._count(soundless, False, frames) for frames in TRIAL_FRAMES}) == 1:
            raise ModelUnusable(f"{self._url} ignores the frame count; set it on the server instead")
        without = self._count(soundless, False, self._inputs.frames)
        try:
            with_sound = self._count(_data_url(clip.path), True, self._inputs.frames)
            if with_sound > without + MARKER_TOKENS:
                return True
            sign = f"a clip takes {with_sound:,} prompt tokens with its sound and {without:,} without"
        except Refused as error:
            sign = str(error)
        if not self._inputs.mute:
            raise ModelUnusable(
                f"the server does not hear a video's sound: {sign}. "
                "To run it as a model that cannot hear, add --av-mute (in commands, --mute)"
            )
        return False

    def _count(self, video: str, sound: bool, frames: int | None) -> int:
        usage = self._complete(video, TRIAL_PROMPT, sound, frames).usage
        if not usage or not usage.prompt_tokens:
            raise ModelUnusable(f"{self._url} reports no prompt token counts, so what it takes in cannot be checked")
        return usage.prompt_tokens

    def _complete(self, video: str, prompt: Prompt, sound: bool, frames: int | None) -> ChatCompletion:
        content = [{"type": "video_url", "video_url": {"url": video}}, {"type": "text", "text": prompt.text}]
        messages: list[Any] = [{"role": "user", "content": content}]
        if self._inputs.system_prompt is not None:
            messages.insert(0, {"role": "system", "content": self._inputs.system_prompt})
        settings: dict[str, Any] = GREEDY | {"mm_processor_kwargs": dict.fromkeys(SOUND_FLAGS, sound)}
        if frames:
            settings["media_io_kwargs"] = {"video": {"num_frames": frames}}
        return self._chat.complete(messages, settings | {"max_tokens": prompt.max_new_tokens})


def _data_url(path: Path) -> str:
    kind = mimetypes.guess_type(path)[0] or ""
    encoded = base64.b64encode(path.read_bytes()).decode()
    return f"data:{kind if kind.startswith('video/') else 'video/mp4'};base64,{encoded}"
