"""Re-pairs sound and picture, and asks what is known of the new pair."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from random import Random
from typing import Protocol

from avconflict.harness.data.prompting import Prompting
from avconflict.harness.data.questions import CAPTION_TASK, MATCHING_TASK, SIGHT_TASK, SOUND_TASK, Question
from avconflict.harness.data.reading import NO, YES
from avconflict.harness.data.senses import SENSES, Sense
from avconflict.harness.datatools.near_classes import likeness_marks
from avconflict.harness.datatools.wording import MATCHING_QUESTION, WORDINGS

from .examples import Exchange, Sample, TrainingClip, as_recorded
from .reading import exchange_of

TASKS: dict[Sense, str] = {"sound": SOUND_TASK, "picture": SIGHT_TASK}
# A sound of another length would give the swap away.
NEAREST_IN_LENGTH, SAME_LENGTH = 8, 0.02
DONORS_TRIED = 32


class Swapper(Protocol):
    def sample(self, picture: TrainingClip, rate: float, random: Random) -> Sample:
        """Over all clips, `rate` of the samples conflict."""


def can_swap(clips: Sequence[TrainingClip]) -> bool:
    """Whether another clip's sound would change anything that is asked."""
    clips = [clip for clip in clips if clip.has_both]
    if any(clip.sound_class for clip in clips):
        return len({clip.sound_class for clip in clips}) > 1
    return len(clips) > 1 and any(own.is_matching or own.sense == "sound" for clip in clips for own in clip.exchanges)


def swapper_for(clips: Sequence[TrainingClip], prompting: Prompting) -> Swapper | None:
    if not can_swap(clips):
        return None
    clips = [clip for clip in clips if clip.has_both]
    return ByClass(clips, prompting) if clips[0].sound_class else ByQuestions(clips)


class ByClass:
    """Gives each picture a new sound, of another class or of its own, and new questions."""

    def __init__(self, clips: Sequence[TrainingClip], prompting: Prompting) -> None:
        self._heard: dict[str, list[TrainingClip]] = defaultdict(list)
        for clip in clips:
            self._heard[str(clip.sound_class)].append(clip)
        self._classes = sorted({*self._heard, *(str(clip.picture_class) for clip in clips)})

        def usual(task: str, text: str) -> list[Exchange]:
            return [exchange_of(Question("", "", task, text, YES, "unlabelled"), prompting)]

        self._asking: dict[tuple[Sense, str], list[Exchange]] = {}
        for sense, task in TASKS.items():
            found = _wordings_by_class(clips, sense)
            self._asking |= {(sense, c): found.get(c) or usual(task, WORDINGS[task].format(c)) for c in self._classes}
        self._subjects = {(sense, own.subject) for (sense, _), asked in self._asking.items() for own in asked}
        self._marks = likeness_marks(self._classes)
        for (sense, name), asked in self._asking.items():
            self._marks[name] |= {f"{sense}: {own.subject}" for own in asked}
        self._is_any_pair_unlike = not any(clip.is_paired_by_meaning for clip in clips)
        self._paired = {frozenset([clip.picture_class, clip.sound_class]) for clip in clips}
        matching = _distinct([own for clip in clips for own in clip.exchanges if own.is_matching])
        self._matching = matching or usual(MATCHING_TASK, MATCHING_QUESTION)

    def sample(self, picture: TrainingClip, rate: float, random: Random) -> Sample:
        seen = str(picture.picture_class)
        if not (picture.has_both and (unlike := self._unlike(seen, self._heard))):
            return as_recorded(picture)
        swapped = random.random() < rate or seen not in self._heard
        heard = random.choice(unlike) if swapped else seen
        exchanges = [
            *self._yes_and_no("sound", heard, seen, random),
            *self._yes_and_no("picture", seen, heard, random),
            random.choice(self._matching).answered(NO if swapped else YES),
        ]
        sound = random.choice(self._heard[heard])
        on_both = [own for own in picture.exchanges if not own.sense and not own.is_matching]
        if heard != picture.sound_class:
            on_both = []
        # A caption is taken to fit any sound of the class, but "What does she say?" fits only the clip's own.
        if any(own.task != CAPTION_TASK for own in on_both):
            sound = picture
        others = [*picture.about("picture"), *sound.about("sound")]
        exchanges += [own for own in others if (own.sense, own.subject) not in self._subjects]
        return Sample(picture, sound, (*exchanges, *on_both))

    def _unlike(self, name: str, others: Iterable[str]) -> list[str]:
        """A class that is called alike, such as `dog` and `dog barking`, would be no conflict."""
        unlike = (other for other in others if other != name and self._marks[name].isdisjoint(self._marks[other]))
        return [other for other in unlike if self._is_any_pair_unlike or {name, other} in self._paired]

    def _yes_and_no(self, sense: Sense, present: str, other_sense: str, random: Random) -> list[Exchange]:
        """The No question names what the other sense shows, where that differs: it is the tempting mistake."""
        absent = other_sense if other_sense != present else random.choice(self._unlike(present, self._classes))
        return [random.choice(self._asking[sense, name]).answered(own) for name, own in ((present, YES), (absent, NO))]


class ByQuestions:
    """Questions on the picture stay, those on the sound come with the new sound, and the two no longer match."""

    def __init__(self, clips: Sequence[TrainingClip]) -> None:
        self._donors = sorted(clips, key=lambda clip: clip.seconds)
        self._lengths = [clip.seconds for clip in self._donors]
        self._conflicting = sum(clip.condition == "conflict" for clip in clips) / len(clips)

    def sample(self, picture: TrainingClip, rate: float, random: Random) -> Sample:
        is_swappable = picture.condition != "conflict" and picture.has_both
        is_due = random.random() * (1 - self._conflicting) < rate - self._conflicting
        if not (is_swappable and is_due and (sound := self._donor(picture, random))):
            return as_recorded(picture)
        matching = [own.answered(NO) for own in picture.exchanges if own.is_matching]
        exchanges = (*picture.about("picture"), *sound.about("sound"), *matching)
        return Sample(picture, sound, exchanges) if exchanges else as_recorded(picture)

    def _donor(self, picture: TrainingClip, random: Random) -> TrainingClip | None:
        """Of about its length, and with nothing that it is known to hold. Best is one known to lack what it shows."""
        first, here, last = (bisect_left(self._lengths, picture.seconds * (1 + by * SAME_LENGTH)) for by in (-1, 0, 1))
        if last - first < NEAREST_IN_LENGTH:
            first, last = max(0, here - NEAREST_IN_LENGTH // 2), here + NEAREST_IN_LENGTH // 2 + 1
        near = range(len(self._donors))[first:last]
        held = set().union(*(picture.said(sense, YES) for sense in SENSES))
        tried = [self._donors[index] for index in random.sample(near, min(len(near), DONORS_TRIED))]
        unlike = [
            donor
            for donor in tried
            if donor is not picture
            and donor.origins.isdisjoint(picture.origins)
            and held.isdisjoint(donor.said("sound", YES))
        ]
        return max(unlike, key=lambda donor: not held.isdisjoint(donor.said("sound", NO)), default=None)


def _wordings_by_class(clips: Sequence[TrainingClip], sense: Sense) -> dict[str, list[Exchange]]:
    """The data's own questions on each class: those that its sources name, or else on what most of its clips hold."""
    members: dict[str, list[TrainingClip]] = defaultdict(list)
    by_subject: dict[str | None, list[Exchange]] = defaultdict(list)
    for clip in clips:
        members[getattr(clip, f"{sense}_class")].append(clip)
        for exchange in clip.exchanges:
            if exchange.claims(sense):
                by_subject[exchange.subject].append(exchange)
    held = {name: Counter(s for clip in own for s in sorted(clip.said(sense, YES))) for name, own in members.items()}
    holders = Counter(subject for counts in held.values() for subject in counts)
    found = {}
    for name, own in members.items():
        lacked = {subject for clip in own for subject in clip.said(sense, NO)}
        usual = [s for s, count in held[name].most_common() if 2 * count > len(own) and s not in lacked]
        stated = {clip.class_subjects[sense] for clip in own if sense in clip.class_subjects}
        subjects = stated or sorted(usual, key=holders.__getitem__)[:1]
        found[name] = _distinct([exchange for subject in subjects for exchange in by_subject[subject]])
    return found


def _distinct(exchanges: Sequence[Exchange]) -> list[Exchange]:
    return [exchange for _, exchange in sorted({own.question: own for own in exchanges}.items())]
