"""Qwen2.5-Omni's thinker, with the sound interleaved with the picture."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor
from transformers import BatchFeature, PreTrainedModel, Qwen2_5OmniProcessor, Qwen2_5OmniThinkerForConditionalGeneration
from transformers.video_utils import VideoMetadata

from avconflict.harness.media.clip import SAMPLE_RATE, Clip, Size
from avconflict.harness.media.inspection import VideoTrack
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.intake import (
    QWEN25_SOUND_SECONDS,
    QWEN_CLIP_TOKENS,
    QWEN_UTILS_SIDE,
    qwen_frame_count,
    qwen_frame_size,
)

from ..adapter_layouts import Layout
from ..hooks import attending_by
from ..kernels.windows import WINDOWS
from ..processed_family import EMBEDS, PIXELS, ProcessedFamily, frame_rate, token_rows
from ..resizing import resized_as_floats
from ..tokens import BOTH_SENSES, Modality

# As floats, a long clip's pixels take gigabytes, so they stay bytes and reach the tower so many at a time.
VALUES_AT_ONCE = 2**25
# So few stay in the processor's cache.
ACTIVATIONS_ON_A_CPU = 2**22

# Each release of transformers reads the names that it knows.
SOUND_IN_VIDEO = {"use_audio_in_video": True, "load_audio_from_video": True, "audio_from_video_indices": [0]}
GRID = "video_grid_thw"
SPEECH_PARTS = ("talker", "token2wav", "code2wav")
TRANSFORMERS_4 = ((r"^model\.(visual|audio_tower)\b", r"\1"), (r"^model\.language_model\b", "model"))
# The other way, for a transformers that still has those paths.
REGROUPED = ((r"^model(?=\.(layers|embed_tokens|norm))", "model.language_model"), ("^(?=visual|audio_tower)", "model."))
IN_FULL_MODEL = (("^", "thinker."),)


class Qwen25Omni(ProcessedFamily):
    model_class: ClassVar[Any] = Qwen2_5OmniThinkerForConditionalGeneration
    processor_class: ClassVar[Any] = Qwen2_5OmniProcessor
    end_tags = ("<|im_end|>", "<|endoftext|>")
    system_prompt: ClassVar[str | None] = (
        "You are Qwen, a virtual human developed by the Qwen Team, Alibaba Group, "
        "capable of perceiving auditory and visual inputs, as well as generating text and speech."
    )
    layout_inputs = (GRID, "attention_mask")
    unused_parts = SPEECH_PARTS
    adapter_layouts = (
        Layout(TRANSFORMERS_4),
        Layout(IN_FULL_MODEL, SPEECH_PARTS),
        Layout(TRANSFORMERS_4 + IN_FULL_MODEL, SPEECH_PARTS, is_published=True, renamed_by_peft=REGROUPED),
        Layout(REGROUPED),
        Layout(REGROUPED + IN_FULL_MODEL, SPEECH_PARTS),
    )

    @property
    def stack(self) -> PreTrainedModel:
        stack: PreTrainedModel = getattr(self.model.model, "language_model", self.model.model)
        return stack

    def model_options(self, given: frozenset[Modality]) -> dict[str, Any]:
        return {"use_audio_in_video": given == BOTH_SENSES}

    def closing_tag(self, given: frozenset[Modality]) -> str:
        return str(self.processor.vision_eos_token if Modality.VIDEO in given else self.processor.audio_eos_token)

    def media_parts(self, given: frozenset[Modality]) -> list[str]:
        return ["video"] if given == BOTH_SENSES else super().media_parts(given)

    def frame_count(self, video: VideoTrack, inputs: Inputs) -> int:
        return qwen_frame_count(video.frames, video.frames / frame_rate(video), inputs)

    def frame_picks(self, video: VideoTrack, count: int | None) -> list[int]:
        """From the first frame to the last."""
        return torch.linspace(0, video.frames - 1, count or self.frame_count(video, Inputs())).round().long().tolist()

    def frame_size(self, video: VideoTrack, count: int, inputs: Inputs, options: Mapping[str, Any]) -> Size:
        own, edges = self.processor.video_processor, options["size"]
        # A fine-tuned checkpoint may state limits of its own.
        stated = options.get("min_pixels") or edges["shortest_edge"], options.get("max_pixels") or edges["longest_edge"]
        side, tokens = own.patch_size * own.merge_size, getattr(own, "max_video_tokens", QWEN_CLIP_TOKENS)
        return qwen_frame_size((video.height, video.width), count, side, inputs.max_pixels, stated, tokens)

    def pixels(self, clip: Clip, picks: list[int], inputs: Inputs, options: dict[str, Any]) -> BatchFeature:
        """In the makers' examples qwen-omni-utils resizes the frames, and then the processor does so again."""
        if not inputs.makers_inputs:
            return super().pixels(clip, picks, inputs, options)
        video = clip.info.video
        assert video is not None
        size = qwen_frame_size((video.height, video.width), len(picks), QWEN_UTILS_SIDE, inputs.max_pixels)
        frames = torch.from_numpy(clip.frames(picks, partial(resized_as_floats, size))).permute(0, 3, 1, 2)
        if inputs.max_pixels:
            options = options | {"size": {"shortest_edge": 1, "longest_edge": inputs.max_pixels}}
        return super().preprocessed(frames.float(), options)

    def preprocessed(self, frames: Tensor, options: dict[str, Any]) -> BatchFeature:
        """Patches of bytes, made a few pairs at a time: the processor copies what it is given several times."""
        options = options | {"do_rescale": False, "do_normalize": False}
        step, patches = 2 * max(1, VALUES_AT_ONCE // frames[:2].numel()), None
        for start in range(0, len(frames), step):
            part = super().preprocessed(frames[start : start + step], options)
            rows = int(part[GRID][0, 1:].prod())
            if patches is None:
                patches = part[PIXELS].new_empty(len(frames) // 2 * rows, part[PIXELS].shape[1])
            patches[start // 2 * rows :][: len(part[PIXELS])] = part[PIXELS]
        part[GRID][0, 0] = len(frames) // 2
        return BatchFeature({**part, PIXELS: patches})

    def distorted(
        self, sense: str, decoded: Any, modalities: Collection[Modality], change: Callable[[Tensor], Tensor]
    ) -> BatchFeature | None:
        if sense == "video" and Modality.VIDEO in modalities:
            decoded = {**decoded, PIXELS: self._normalized(decoded[PIXELS])}
        return super().distorted(sense, decoded, modalities, change)

    def _normalized(self, patches: Tensor) -> Tensor:
        if patches.is_floating_point():
            return patches
        own = self.processor.video_processor
        settings = own.do_rescale, own.rescale_factor, own.do_normalize, tuple(own.image_mean), tuple(own.image_std)
        values: Tensor = own.rescale_and_normalize(patches.view(len(patches), 3, 1, -1), *settings)
        return values.flatten(1)

    def see(self, batch: BatchFeature) -> dict[str, Tensor]:
        """The tower attends within each pair of frames, so it can take them in parts."""
        _, height, width = batch[GRID][0].tolist()
        rows, config, parts = height * width, self.model.config.vision_config, []
        at_once = VALUES_AT_ONCE // batch[PIXELS].shape[1]
        if self.device.type == "cpu":
            at_once = min(at_once, ACTIVATIONS_ON_A_CPU // config.hidden_size)
        for patches in batch[PIXELS].split(rows * max(1, at_once // rows)):
            grid = torch.tensor([[len(patches) // rows, height, width]])
            part = BatchFeature({PIXELS: self._normalized(patches.to(self.device)), GRID: grid})
            with attending_by(WINDOWS, config):
                parts.append(self.seen_tokens(self.run_tower("get_video_features", part)))
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def seen_tokens(self, output: Any) -> dict[str, Tensor]:
        return {EMBEDS: token_rows(output.pooler_output)}

    def processor_options(self, video: VideoMetadata | None, samples: int) -> dict[str, Any]:
        options = {"position_id_per_seconds": self.model.config.position_id_per_seconds, **self.sound_options(samples)}
        if video:
            assert video.frames_indices and video.fps
            rate = len(video.frames_indices) / video.total_num_frames * video.fps
            options["videos_kwargs"] = {"fps": rate, "cap_pixels_per_frame": True}
        if video and samples:
            options |= SOUND_IN_VIDEO
        return options

    def makers_options(self, options: dict[str, Any]) -> dict[str, Any]:
        """They leave the processor to assume a frame rate, and to cut the sound."""
        sound = options["audio_kwargs"]
        if "max_length" in sound:
            sound = sound | {"max_length": min(sound["max_length"], QWEN25_SOUND_SECONDS * SAMPLE_RATE)}
        return options | {"audio_kwargs": sound, "videos_kwargs": {"cap_pixels_per_frame": False}}

    def sound_options(self, samples: int) -> dict[str, Any]:
        # The processor would pad or cut to 300 s. Padding beyond one window changes nothing.
        extractor = self.processor.feature_extractor
        hops = (samples + extractor.n_fft) // extractor.hop_length + 1
        return {
            "audio_kwargs": {"max_length": hops * extractor.hop_length},
            "seconds_per_chunk": float(self.model.config.seconds_per_chunk),
        }


load = Qwen25Omni.load
