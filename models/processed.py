"""Families that transformers implements whole: their own processor and towers build the prefix."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from fractions import Fraction
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from transformers import BatchFeature

from avconflict.harness.checkpoints import Base
from avconflict.harness.errors import InputError
from avconflict.harness.media.clip import Clip
from avconflict.harness.media.probe import VideoTrack
from avconflict.harness.settings import Inputs
from avconflict.models.adapter_layouts import Layout
from avconflict.models.adapters import Adapters
from avconflict.models.family import Family, Sense
from avconflict.models.loading import load_pretrained
from avconflict.models.tokens import Modality, Tokens

SUPPORTED_LAYERS = {"full_attention", "sliding_attention"}
MEDIA_INPUTS = {"pixel_values_videos": Modality.VIDEO, "input_features": Modality.AUDIO}


class _StackReached(Exception):
    """Ends a forward pass where the language model would begin, and carries its arguments out."""


def frame_rate(video: VideoTrack) -> float:
    """As the file states it. Rounding error would move a frame on a whole second into the second before."""
    return float(Fraction(video.fps).limit_denominator(100_000))


class ProcessedFamily(Family):
    model_class: ClassVar[Any]
    processor_class: ClassVar[Any]
    end_tags: ClassVar[tuple[str, ...]]
    """They stop an answer, as do those of the checkpoint's generation config."""
    system_prompt: ClassVar[str | None] = None
    """Used when the user sets none. None leaves it to the chat template."""
    adapter_layouts: ClassVar[Sequence[Layout]] = ()
    model_options: ClassVar[Mapping[str, Any]] = {}
    """Arguments of the model that the processor does not give."""

    def __init__(self, base: Base, dtype: torch.dtype, devices: Sequence[str]) -> None:
        self.hears = base.hears
        self.processor = self.processor_class.from_pretrained(base.folder())
        model = load_pretrained(self.model_class, base.folder(), dtype, devices)
        tokenizer = self.processor.tokenizer
        if absent := set(self.end_tags) - tokenizer.get_vocab().keys():
            raise InputError(f"{base.folder()}: the tokenizer lacks {', '.join(sorted(absent))}")
        configured = np.ravel(model.generation_config.eos_token_id or []).tolist()
        super().__init__(model, tokenizer, [*tokenizer.convert_tokens_to_ids(list(self.end_tags)), *configured])
        if unsupported := set(getattr(self.stack.config, "layer_types", None) or ()) - SUPPORTED_LAYERS:
            raise InputError(f"{base.folder()}: layers with {', '.join(sorted(unsupported))} are not supported")
        self.adapters = Adapters(model, self.adapter_layouts)
        self._changes_prefix = cache(
            partial(self.adapters.reaches_outside, [self.stack.get_submodule("layers"), self.head])
        )
        self._prompt_ids = lru_cache(maxsize=4096)(self._tokenize)
        # A fast tokenizer is safe in several threads only while no call changes its padding or truncation.
        # This call switches both off, and no later one asks for them.
        self._tokenize("")

    @abstractmethod
    def frame_picks(self, video: VideoTrack, count: int | None) -> list[int]:
        """The makers' choice of frames. `count` is the user's, if any."""

    def processor_options(self, clip: Clip, picks: list[int], samples: int) -> dict[str, Any]:
        """Further arguments of the processor, for these frames and this much sound. It must not cut the sound."""
        return {}

    def extras(self, arguments: Mapping[str, Any]) -> dict[str, Tensor]:
        """The per-token inputs among the language model's arguments, besides embeddings and positions."""
        return {}

    @property
    def closing_tag(self) -> str:
        """The special token that ends the media in a prompt, and with it the prefix."""
        return str(self.processor.audio_token if self.hears else self.processor.video_token)

    def media_parts(self) -> list[str]:
        return ["video", "audio"] if self.hears else ["video"]

    def prompt(self, question: str, system: str | None) -> str:
        content = [*({"type": part} for part in self.media_parts()), {"type": "text", "text": question}]
        messages = [{"role": "system", "content": [{"type": "text", "text": system}]}] if system else []
        messages.append({"role": "user", "content": content})
        return str(self.processor.apply_chat_template(messages, add_generation_prompt=True))

    def senses(self, clip: Clip, inputs: Inputs, variant: Path | None) -> dict[str, Sense]:
        picture, sound = clip.picture_key, clip.sound_key if self.hears else None
        assert clip.info.video is not None
        adapter = variant if variant and self._changes_prefix(variant) else None
        key = repr((picture, clip.info.video.fps, sound, inputs.frames, inputs.system_prompt, adapter))
        picks = self.frame_picks(clip.info.video, inputs.frames)
        return {"clip": Sense(key, partial(self._read, clip, picks, self._opening(inputs)), self._encode)}

    def prefix(self, features: Mapping[str, Any], inputs: Inputs) -> Tokens:
        prefix: Tokens = features["clip"]
        return prefix

    def question_ids(self, question: str, inputs: Inputs) -> list[int]:
        whole = self._prompt_ids(self.prompt(question, self._system(inputs)))
        return whole[len(self._prompt_ids(self._opening(inputs))) :]

    def distorted(
        self, sense: str, decoded: Any, modalities: Collection[Modality], change: Callable[[Tensor], Tensor]
    ) -> BatchFeature:
        changed = {name: change(decoded[name]) for name, modality in MEDIA_INPUTS.items() if modality in modalities}
        return BatchFeature({**decoded, **changed})

    def _system(self, inputs: Inputs) -> str | None:
        return self.system_prompt if inputs.system_prompt is None else inputs.system_prompt

    def _opening(self, inputs: Inputs) -> str:
        before, tag, _ = self.prompt("", self._system(inputs)).rpartition(self.closing_tag)
        if not tag:
            raise InputError(f"the model's chat template leaves out {self.closing_tag}")
        return before + tag

    def _text_options(self, text: str) -> dict[str, bool]:
        has_bos = self.tokenizer.bos_token is not None and text.startswith(self.tokenizer.bos_token)
        return {"add_special_tokens": not has_bos, "padding": False, "truncation": False}

    def _tokenize(self, text: str) -> list[int]:
        return list(self.processor.tokenizer(text, **self._text_options(text)).input_ids)

    def _read(self, clip: Clip, picks: list[int], opening: str) -> BatchFeature:
        sounds = [clip.sound().astype(np.float32) / 32768] if self.hears else []
        options = self.processor_options(clip, picks, sum(map(len, sounds)))
        video_options = {"do_sample_frames": False, "input_data_format": "channels_first"}
        batch: BatchFeature = self.processor(
            text=[opening],
            videos=[torch.from_numpy(clip.frames(picks)).permute(0, 3, 1, 2)],
            audio=sounds or None,
            text_kwargs=self._text_options(opening),
            videos_kwargs=video_options | options.pop("videos_kwargs", {}),
            return_tensors="pt",
            **options,
        )
        return batch

    def _encode(self, batch: BatchFeature) -> Tokens:
        ids = batch["input_ids"][0]
        modality = torch.full_like(ids, Modality.TEXT)
        modality[ids == self.processor.video_token_id] = Modality.VIDEO
        if self.hears:
            modality[ids == self.processor.audio_token_id] = Modality.AUDIO
            if Modality.AUDIO not in modality:
                raise InputError("the sound is too short for the model to hear")
        arguments = self._stack_arguments(batch)
        given = arguments.get("position_ids")
        positions = torch.arange(len(ids)) if given is None else given.squeeze(-2).cpu()
        # The text that follows has whole positions. Rotary attention depends only on their differences.
        positions = positions + -positions[..., -1].max() % 1
        return Tokens(arguments["inputs_embeds"][0], positions, modality, self.extras(arguments))

    def _stack_arguments(self, batch: BatchFeature) -> Mapping[str, Any]:
        def stop(stack: nn.Module, positional: Any, arguments: dict[str, Any]) -> None:
            raise _StackReached(arguments)

        # Only pixels and spectrograms take the model's dtype: times must keep their precision.
        media = {name: batch[name].to(self.model.dtype) for name in MEDIA_INPUTS if name in batch}
        on_device = BatchFeature({**batch, **media}).to(self.device)
        with self.stack.register_forward_pre_hook(stop, with_kwargs=True):
            try:
                self.model(**on_device, **self.model_options, use_cache=False)
            except _StackReached as reached:
                arguments: Mapping[str, Any] = reached.args[0]
                return arguments
        raise RuntimeError(f"{type(self.model).__name__} never called its language model")
