"""Re-pairs sound and picture, and works out the answers from their classes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from random import Random

from avconflict.harness.base.errors import InputError
from avconflict.harness.data.questions import MATCHING_TASK, SIGHT_TASK, SOUND_TASK
from avconflict.harness.data.reading import NO, YES
from avconflict.harness.datatools.wording import MATCHING_QUESTION, WORDINGS

from .examples import Exchange, Sample, TrainingClip


class Swapper:
    """Gives each picture a new sound: with probability `rate` of another class, otherwise of its own."""

    def __init__(self, clips: Sequence[TrainingClip], rate: float) -> None:
        self._rate = rate
        self._heard: dict[str, list[TrainingClip]] = defaultdict(list)
        for clip in clips:
            self._heard[str(clip.sound_class)].append(clip)
        if len(self._heard) < 2:
            raise InputError("--swap-rate needs sounds of at least two classes in --sources")
        self._classes = sorted({*self._heard, *(str(clip.picture_class) for clip in clips)})
        self._questions = _questions_by_class(clips, self._classes)

    def sample(self, picture: TrainingClip, random: Random) -> Sample:
        seen = str(picture.picture_class)
        swapped = random.random() < self._rate or seen not in self._heard
        heard = random.choice([name for name in self._heard if name != seen]) if swapped else seen
        exchanges = [
            *self._yes_and_no(SOUND_TASK, heard, seen, random),
            *self._yes_and_no(SIGHT_TASK, seen, heard, random),
            Exchange(random.choice(self._questions[MATCHING_TASK, ""]), NO if swapped else YES, MATCHING_TASK),
        ]
        # The clip's other questions, such as its caption, hold only while both classes stay as they were.
        if heard == picture.sound_class:
            exchanges += [exchange for exchange in picture.exchanges if exchange.task not in (*WORDINGS, MATCHING_TASK)]
        return Sample(picture, random.choice(self._heard[heard]), tuple(exchanges))

    def _yes_and_no(self, task: str, present: str, other_sense: str, random: Random) -> list[Exchange]:
        """The No question names what the other sense shows, where that differs: it is the tempting mistake."""
        absent = other_sense if other_sense != present else random.choice([c for c in self._classes if c != present])
        return [
            Exchange(random.choice(self._questions[task, name]), answer, task)
            for name, answer in ((present, YES), (absent, NO))
        ]


def _questions_by_class(clips: Sequence[TrainingClip], classes: Sequence[str]) -> dict[tuple[str, str], list[str]]:
    """The data's own wordings for each task and class, or AVHBench's where it has none."""
    names = re.compile(rf"\b({'|'.join(map(re.escape, sorted(classes, key=len, reverse=True)))})\b")
    found: dict[tuple[str, str], list[str]] = defaultdict(list)
    for task, question in sorted({(e.task, e.question) for clip in clips for e in clip.exchanges}):
        named = names.findall(question.lower())
        if task == MATCHING_TASK:
            found[task, ""].append(question)
        elif task in WORDINGS and len(named) == 1:
            found[task, named[0]].append(question)
    defaults = {(task, name): [wording.format(name)] for task, wording in WORDINGS.items() for name in classes}
    return defaults | {(MATCHING_TASK, ""): [MATCHING_QUESTION]} | found
