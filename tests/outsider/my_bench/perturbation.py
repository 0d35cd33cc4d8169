import numpy as np
from pydantic import Field

from avconflict import Perturbation


class Delay(Perturbation):
    seconds: float = Field(1, ge=0, le=60)

    def sound(self, clip):
        sound = clip.sound()
        return np.pad(sound, (round(16_000 * self.seconds), 0))[: len(sound)]
