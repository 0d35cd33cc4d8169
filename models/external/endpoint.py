"""`openai:MODEL@URL`: a model behind vLLM or a compatible server.

Servers drop what they do not support without a word. So each thing is tried first, and token counts show if it arrives.
"""

import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from typing import Any, TypeVar

from avconflict.harness.compute.replicas import scratch_folder
from avconflict.harness.data.datasets import DEMO_FILE
from avconflict.harness.data.prompting import Prompt
from avconflict.harness.media.clip import Clip
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.media.for_programs import AAC, FLOAT, black_video_file
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.external import KEY_VARIABLE, External
from avconflict.harness.model.jobs import Answer

from .chat import Chat, Refused, Settings
from .completion import Completion
from .interface import ClipFailed, ModelUnusable
from .media_parts import (
    BY_COUNT,
    BY_RATE,
    SOUND_FLAGS,
    SOUND_PARTS,
    USUAL_FRAMES,
    VIDEO_PARTS,
    Media,
    VideoForm,
    asks_for_frames,
    sound_media,
)

# vLLM fills in whatever a request leaves out from the model's generation config.
NO_PENALTIES = {"frequency_penalty": 0, "presence_penalty": 0, "repetition_penalty": 1.0}
# OpenAI's and vLLM's limit, and DashScope's.
LISTED_TOKENS = (20, 5)
TRUST_FLAG = "--trust-request-mm-kwargs"
REMEDIES = {
    "audio_filesize_mb": "start vLLM with a higher VLLM_MAX_AUDIO_CLIP_FILESIZE_MB, which counts the whole video",
    "maximum model length": "lower --av-max-frames, or raise vLLM's --max-model-len",
    "maximum context length": "lower --av-max-frames, or raise vLLM's --max-model-len",
}
# Asking for a sense may add a start and an end marker even if none arrives.
MARKER_TOKENS = 2
TRIAL_PROMPT = Prompt("Is there a sound?", 1)
OPEN_PROMPT = Prompt("Make up five words.", 8)
TRIAL_FRAMES = range(2, 10)

Form = TypeVar("Form")


class Endpoint:
    optional = ("video", "audio")
    takes_before = True

    def __init__(self, model: External, inputs: Inputs) -> None:
        self._chat = Chat(model, KEY_VARIABLE)
        self._url, self._inputs = self._chat.url, inputs
        self._senders = ThreadPoolExecutor(model.serving.requests_at_once)
        try:
            self._agree_on_decoding()
            self._form = self._hearing(self._steering(self._seeing()))
            self._check_frames()
        except ClipFailed as error:
            raise ModelUnusable(str(error)) from None
        self.hears = bool(self._form.codec)

    @property
    def requests(self) -> str:
        """All that the trials settled and that can change an answer."""
        form, dialect = self._form, self._chat.dialect
        facts = [form.part, form.codec, form.loader and f"frames {form.loader}"]
        facts += [f"{name} {value:g}" for name, value in dialect.settings.items() if type(value) in (int, float)]
        facts += [f"{dialect.limit_name} from {dialect.least_tokens}" if dialect.limit_name else "no token limit"]
        return ", ".join(filter(None, facts))

    def answer(self, clip: Clip, prompts: list[Prompt]) -> list[Answer]:
        media = Media()
        if clip.has_picture:
            media = self._form.media(clip, self._inputs)
        elif self.hears and clip.has_sound:
            media = sound_media(self._sound_part, clip)
        return list(self._senders.map(partial(self._answer, media), prompts))

    def _answer(self, media: Media, prompt: Prompt) -> Answer:
        try:
            reply = self._complete(media, prompt)
        except Refused as refusal:
            remedies = [remedy for sign, remedy in REMEDIES.items() if sign in str(refusal)]
            raise ClipFailed("; ".join([str(refusal).rstrip("."), *remedies[:1]])) from None
        if reply.message.content is None and not reply.is_cut_off:
            raise ClipFailed(f"{self._url} gave no text (finish reason: {reply.finish_reason})")
        return reply.answer(prompt.options)

    def _agree_on_decoding(self) -> None:
        chat = self._chat
        chat.adapt()
        if chat.offer(NO_PENALTIES):
            refused = [name for name, value in NO_PENALTIES.items() if chat.offer({name: value})]
            _note(f"{self._url} refuses {' and '.join(refused) or 'penalties'}, so its own defaults hold")
        for count in LISTED_TOKENS:
            if not chat.offer({"logprobs": True, "top_logprobs": count}):
                break
        if len({self._complete(Media(), OPEN_PROMPT).message.content for _ in range(2)}) > 1:
            _note(f"{self._url} answered one prompt in two ways at temperature 0, so it may be sampling")

    def _seeing(self) -> VideoForm:
        # Without these flags, a vLLM that was started with them would look for sound in every video.
        self._distrust = self._chat.offer({"mm_processor_kwargs": dict.fromkeys(SOUND_FLAGS, False)}) or ""
        self._text_tokens = self._count(Media())
        forms = (VideoForm(part, takes_flags=not self._distrust) for part in VIDEO_PARTS)
        form, sign = self._first_taken(forms, lambda form: form.media(_trial_clip(), Inputs()), self._text_tokens)
        if not form:
            raise ModelUnusable(f"the server does not see a video: {sign}")
        return form

    def _steering(self, form: VideoForm) -> VideoForm:
        """vLLM's loader for Qwen's models ignores `num_frames`, and most others ignore `max_frames`."""
        if not form.takes_flags:
            return form
        black = _black(form, 16, Inputs())

        def count(loading: Settings) -> int:
            return self._count(Media(black.parts, {"media_io_kwargs": {"video": loading}}))

        for loader, name in ((BY_COUNT, "num_frames"), (BY_RATE, "max_frames")):
            with suppress(Refused):
                if count({name: 2}) < count({name: 8}):
                    return replace(form, loader=loader)
        return form

    def _hearing(self, form: VideoForm) -> VideoForm:
        """vLLM gets the very samples that a local model hears, unless its FFmpeg is too old for them."""
        clip, few = _trial_clip(), Inputs(frames=2)
        forms = (replace(form, codec=codec) for codec in ((FLOAT, AAC) if form.loader else (AAC,)))
        found, sign = self._first_taken(forms, lambda form: form.media(clip, few), self._count(form.media(clip, few)))
        if not (found or self._inputs.mute):
            self._ask_for_trust("to hear a video's sound")
            raise ModelUnusable(
                f"the server does not hear a video's sound: {sign}. "
                "To run it as a model that cannot hear, add --av-mute"
            )
        return found or form

    @cached_property
    def _sound_part(self) -> str:
        part, sign = self._first_taken(SOUND_PARTS, partial(sound_media, clip=_trial_clip()), self._text_tokens)
        if not part:
            raise ModelUnusable(f"the server does not hear a sound without a video: {sign}")
        return part

    def _check_frames(self) -> None:
        """vLLM lowers a count above its own limit without a word, so the last frames must add tokens."""
        form, inputs = replace(self._form, codec=None), self._inputs
        if not form.loader and asks_for_frames(inputs):
            self._ask_for_trust("to choose the frames")
            raise ModelUnusable(f"{self._url} ignores the frame count; set it on the server instead")
        if not form.loader or not (self._form.codec or asks_for_frames(inputs)):
            return
        frames = inputs.frames or inputs.max_frames or USUAL_FRAMES[form.loader]
        if form.loader == BY_RATE:
            if frames > USUAL_FRAMES[BY_RATE]:
                raise ModelUnusable(f"{self._url} takes at most {USUAL_FRAMES[BY_RATE]} frames; ask for fewer")
            return

        def count(few: int) -> int:
            return self._count(_black(form, 2 * max(frames, *TRIAL_FRAMES), Inputs(frames=few)))

        groups = [len(list(equal)) for _, equal in groupby(map(count, TRIAL_FRAMES))]
        # Many models take frames in groups, mostly pairs. The first and last groups seen may be partial.
        fewer = frames - max(groups[1:-1], default=2)
        if fewer >= TRIAL_FRAMES.start and count(fewer) == count(frames):
            raise ModelUnusable(
                f"{self._url} takes fewer than {frames} frames: they make as many prompt tokens as {fewer} do. "
                "Lower --av-frames or --av-max-frames, "
                f"""or start vLLM with --media-io-kwargs '{{"video": {{"num_frames": {frames}}}}}'"""
            )

    def _ask_for_trust(self, purpose: str) -> None:
        if TRUST_FLAG in self._distrust:
            raise ModelUnusable(f"start vLLM with {TRUST_FLAG}: without it, a request cannot ask {purpose}")

    def _first_taken(
        self, forms: Iterable[Form], media: Callable[[Form], Media], without: int
    ) -> tuple[Form | None, str]:
        """The first form that adds tokens to `without`, or else what came of the first one."""
        signs = []
        for form in forms:
            try:
                if (tokens := self._count(media(form))) > without + MARKER_TOKENS:
                    return form, ""
                signs.append(f"a prompt takes {tokens:,} tokens with it and {without:,} without")
            except Refused as refusal:
                signs.append(str(refusal))
        return None, signs[0]

    def _count(self, media: Media) -> int:
        tokens = self._complete(media, TRIAL_PROMPT).prompt_tokens
        if not tokens:
            raise ModelUnusable(f"{self._url} reports no prompt token counts, so what it takes in cannot be checked")
        return tokens

    def _complete(self, media: Media, prompt: Prompt) -> Completion:
        prompt = prompt if media.parts else prompt.joined()
        messages: list[Any] = [{"role": "user", "content": [*_text(prompt.before), *media.parts, *_text(prompt.text)]}]
        if self._inputs.system_prompt is not None:
            messages.insert(0, {"role": "system", "content": self._inputs.system_prompt})
        return self._chat.complete(messages, prompt.max_new_tokens, media.settings)


def _trial_clip() -> Clip:
    return Clip(min((DEMO_FILE.parent / "videos").iterdir()))


def _black(form: VideoForm, frames: int, inputs: Inputs) -> Media:
    with scratch_folder() as folder:
        return form.media(Clip(ClipFiles(black_video_file(frames, folder), None)), inputs)


def _text(text: str) -> list[dict[str, Any]]:
    return [{"type": "text", "text": text}] if text else []


def _note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr, flush=True)
