"""Qwen2.5-Omni's thinker, with the sound interleaved with the picture."""

from typing import Any, ClassVar

import torch
from transformers import Qwen2_5OmniProcessor, Qwen2_5OmniThinkerForConditionalGeneration

from avconflict.harness.media.clip import Clip
from avconflict.harness.media.inspection import VideoTrack

from ..adapter_layouts import Layout
from ..tokens import BOTH_SENSES, Modality
from ..transformers_family import TransformersFamily, frame_rate

# The defaults of the makers' qwen-omni-utils.
FRAMES_PER_SECOND, MIN_FRAMES, MAX_FRAMES = 2, 4, 768

SPEECH_PARTS = ("talker", "token2wav", "code2wav")
TRANSFORMERS_4 = ((r"^model\.(visual|audio_tower)\b", r"\1"), (r"^model\.language_model\b", "model"))
IN_FULL_MODEL = (("^", "thinker."),)


class Qwen25Omni(TransformersFamily):
    model_class: ClassVar[Any] = Qwen2_5OmniThinkerForConditionalGeneration
    processor_class: ClassVar[Any] = Qwen2_5OmniProcessor
    end_tags = ("<|im_end|>", "<|endoftext|>")
    system_prompt: ClassVar[str | None] = (
        "You are Qwen, a virtual human developed by the Qwen Team, Alibaba Group, "
        "capable of perceiving auditory and visual inputs, as well as generating text and speech."
    )
    adapter_layouts = (
        Layout(TRANSFORMERS_4),
        Layout(IN_FULL_MODEL, SPEECH_PARTS),
        Layout(TRANSFORMERS_4 + IN_FULL_MODEL, SPEECH_PARTS),
    )

    def model_options(self, given: frozenset[Modality]) -> dict[str, Any]:
        return {"use_audio_in_video": given == BOTH_SENSES}

    def closing_tag(self, given: frozenset[Modality]) -> str:
        return str(self.processor.vision_eos_token if Modality.VIDEO in given else self.processor.audio_eos_token)

    def media_parts(self, given: frozenset[Modality]) -> list[str]:
        return ["video"] if given == BOTH_SENSES else super().media_parts(given)

    def frame_picks(self, video: VideoTrack, count: int | None) -> list[int]:
        """From the first frame to the last. The tower takes them in pairs, so the count is even."""
        by_rate = min(max(video.frames / frame_rate(video) * FRAMES_PER_SECOND, MIN_FRAMES), MAX_FRAMES, video.frames)
        pairs = round(count / 2) if count else int(by_rate / 2)
        return torch.linspace(0, video.frames - 1, 2 * max(pairs, 1)).round().long().tolist()

    def processor_options(self, clip: Clip, picks: list[int], samples: int) -> dict[str, Any]:
        options = {"position_id_per_seconds": self.model.config.position_id_per_seconds, **self.sound_options(samples)}
        if video := clip.info.video:
            rate = len(picks) / video.frames * frame_rate(video)
            options["videos_kwargs"] = {"fps": rate, "cap_pixels_per_frame": True}
        if video and samples:
            options |= {"load_audio_from_video": True, "audio_from_video_indices": [0]}
        return options

    def sound_options(self, samples: int) -> dict[str, Any]:
        # The processor would pad or cut to 300 s. Padding beyond one window changes nothing.
        extractor = self.processor.feature_extractor
        hops = (samples + extractor.n_fft) // extractor.hop_length + 1
        return {
            "audio_kwargs": {"max_length": hops * extractor.hop_length},
            "seconds_per_chunk": float(self.model.config.seconds_per_chunk),
        }


load = Qwen25Omni.load
