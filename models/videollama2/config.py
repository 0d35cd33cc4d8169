"""What the makers add to Qwen2's config, and which of their choices are supported."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, PositiveInt

from avconflict.harness.base.files import read_json_object, validate


class MediaConfig(BaseModel):
    hidden_size: PositiveInt
    num_frames: PositiveInt = 8
    mm_vision_tower: str
    mm_hidden_size: PositiveInt
    mm_vision_select_layer: int
    mm_vision_select_feature: Literal["patch"] = "patch"
    mm_projector_type: Literal["stc_connector_v35", "stc_connector"]
    mm_projector_a_type: Literal["mlp2x_gelu"] = "mlp2x_gelu"


def read_media_config(folder: Path) -> MediaConfig:
    return validate(MediaConfig, read_json_object(folder / "config.json"), folder / "config.json")
