"""What training is made of: clips with their questions, and the samples that are drawn from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from avconflict.harness.data.questions import CAPTION_TASK, MATCHING_TASK
from avconflict.harness.data.reading import NO, YES
from avconflict.harness.data.senses import Sense, is_inverted
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.models.tokens import Modality


@dataclass(frozen=True)
class Exchange:
    question: str
    """Worded as the suites word it."""
    answer: str
    task: str = ""
    choices: tuple[str, ...] = ()
    """Yes and No, or the options' letters. An open question has none."""
    sense: Sense | None = None
    """The one sense that can answer it, if that is known."""
    subject: str | None = None
    """What a Yes claims that this sense holds."""
    history: tuple[tuple[str, str], ...] = ()
    """Earlier questions and answers of the same conversation."""
    before: str = ""
    """The part of the question that comes before the clip."""

    @property
    def is_matching(self) -> bool:
        """Its Yes says that the senses match."""
        return self.task == MATCHING_TASK and self.answer in (YES, NO) and not is_inverted(self.question)

    @property
    def needs_sound(self) -> bool:
        return self.sense == "sound" or self.task in (MATCHING_TASK, CAPTION_TASK)

    def claims(self, sense: Sense) -> bool:
        """Its Yes says that this sense holds its subject."""
        return self.sense == sense and self.subject is not None

    def answered(self, answer: str) -> "Exchange":
        return replace(self, answer=answer)


@dataclass(frozen=True)
class TrainingClip:
    video: str
    files: ClipFiles
    exchanges: tuple[Exchange, ...]
    condition: str = "unlabelled"
    picture_class: str | None = None
    sound_class: str | None = None
    class_subjects: Mapping[Sense, str] = field(default_factory=dict)
    """What the questions call those classes, where the sources say."""
    origins: frozenset[str] = frozenset()
    """Marks of the recordings it was made from. Clips that share one are never split apart."""
    seconds: float = 0
    is_paired_by_meaning: bool = False
    """Another class may be a synonym, so only those that the data pairs are known to conflict."""
    is_for_testing: bool = False

    @property
    def has_both(self) -> bool:
        return bool(self.files.picture and self.files.sound)

    def about(self, sense: Sense) -> list[Exchange]:
        return [exchange for exchange in self.exchanges if exchange.sense == sense]

    def said(self, sense: Sense, answer: str) -> set[str]:
        """With Yes what the sense is known to hold, and with No what it is known to lack."""
        return {exchange.subject for exchange in self.about(sense) if exchange.subject and exchange.answer == answer}


@dataclass(frozen=True)
class Sample:
    """What one step shows the model: one clip's picture, and the sound of the same clip or another."""

    picture: TrainingClip
    sound: TrainingClip
    exchanges: tuple[Exchange, ...]
    emptied: Sense | None = None
    """The sense that is silent or black."""
    dropped: Modality | None = None
    """The one whose tokens AMD zeroes."""

    @property
    def conflicts(self) -> bool:
        if self.picture.picture_class:
            return self.picture.picture_class != self.sound.sound_class
        return self.sound is not self.picture or self.picture.condition == "conflict"


def as_recorded(clip: TrainingClip) -> Sample:
    return Sample(clip, clip, clip.exchanges)
