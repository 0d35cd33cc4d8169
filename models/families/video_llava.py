"""Video-LLaVA, which does not hear."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from transformers import VideoLlavaForConditionalGeneration, VideoLlavaProcessor

from avconflict.harness.media.clip import Size
from avconflict.harness.media.inspection import VideoTrack
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.intake import LLAVA_FRAMES

from ..adapter_layouts import Layout
from ..processed_family import ProcessedFamily
from ..tokens import Modality

TRANSFORMERS_4 = ((r"^(model\.(image|video)_tower)\.", r"\1.vision_model."),)
BEFORE_4_52 = (
    (r"^model\.language_model\b", "language_model.model"),
    (r"^lm_head\b", "language_model.lm_head"),
    (r"^model\.", ""),
)


class VideoLlava(ProcessedFamily):
    model_class = VideoLlavaForConditionalGeneration
    processor_class = VideoLlavaProcessor
    end_tags = ("</s>",)
    adapter_layouts = (Layout(TRANSFORMERS_4), Layout(TRANSFORMERS_4 + BEFORE_4_52))

    def frame_picks(self, video: VideoTrack, count: int | None) -> list[int]:
        return [int(index) for index in np.linspace(0, video.frames - 1, count or LLAVA_FRAMES)]

    def frame_size(self, video: VideoTrack, count: int, inputs: Inputs, options: Mapping[str, Any]) -> Size | None:
        size, shorter = self.processor.video_processor.size, min(video.height, video.width)
        if "size" in options or not size.shortest_edge or size.longest_edge:
            return None
        return size.shortest_edge * video.height // shorter, size.shortest_edge * video.width // shorter

    def prompt(self, question: str, system: str | None, given: frozenset[Modality]) -> str:
        media = f"{self.closing_tag(given)}\n" if given else ""
        turn = f"USER: {media}{question} ASSISTANT:"
        return f"{system} {turn}" if system else turn


load = VideoLlava.load
