"""A fitted intervention, and the folder that it is saved as."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt

from ..base.errors import InputError
from ..base.files import read_versioned, validate
from ..base.writing import write_text

SCHEMA = 1
INTERVENTION_FILE = "intervention.json"
Kind = Literal["steer", "damp"]
_LARGEST = float(np.finfo(np.float32).max)
_Vector = Annotated[list[Annotated[float, Field(ge=-_LARGEST, le=_LARGEST)]], Field(min_length=1)]


@dataclass(frozen=True, eq=False)
class Intervention:
    kind: Kind
    strength: float
    layers: list[int]
    centres: NDArray[np.float32]
    directions: NDArray[np.float32]
    """[layers, width], pointing from No to Yes."""


class SavedIntervention(BaseModel):
    model: str
    """The model that it goes on: a built-in name, a hub id or a folder."""
    weights: str
    """That model's fingerprint when this was fitted."""
    kind: Kind
    strength: FiniteFloat
    layers: list[NonNegativeInt]
    trained_on: list[str]
    """Short digests of the clip files that it was fitted on."""
    centres: list[_Vector]
    directions: list[_Vector]

    def load(self) -> Intervention:
        centres, directions = np.array(self.centres, np.float32), np.array(self.directions, np.float32)
        return Intervention(self.kind, self.strength, self.layers, centres, directions)


def read_intervention(folder: Path) -> SavedIntervention:
    path = folder / INTERVENTION_FILE
    saved = validate(SavedIntervention, read_versioned(path, SCHEMA), path)
    widths = {len(row) for row in saved.centres + saved.directions}
    if len(widths) != 1 or not len(saved.layers) == len(saved.centres) == len(saved.directions):
        raise InputError(f"{path}: it must have one centre and one direction, of one width, for each layer")
    return saved


def write_intervention(folder: Path, saved: SavedIntervention) -> None:
    write_text(folder / INTERVENTION_FILE, json.dumps({"schema": SCHEMA, **saved.model_dump()}) + "\n")
