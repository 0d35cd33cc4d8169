"""Which question each row answers: by a unique id first, then by its clip and wording."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from ...base.errors import InputError
from ...data.datasets import Dataset
from ...data.formats import cmm
from ...data.formats.plain import ID
from ...data.prompting import Prompting
from ...data.questions import Question
from ...data.rows import Row
from .clips import Clips, as_number
from .outputs import CLIP, SOUND, TEXT
from .shown_options import shown_by
from .wordings import Wordings

_COUNTER = re.compile(r"\D{0,9}\d+")
LEAST_SHARED_WORDS = 1 / 3

Asked = tuple[str, str]
"""A clip and a wording. Repeated questions share one."""


class Match(NamedTuple):
    asked: Asked
    question: str | None = None
    """Which of the repeats, if an id says so."""
    wrapped: bool = False


class Matcher:
    def __init__(self, dataset: Dataset, prompting: Prompting, rows: Sequence[Row]) -> None:
        self._rows, self._dataset = rows, dataset
        present = set().union(*(row.cells for row in rows))
        self._clip_columns, self._text_columns, self._id_columns = (
            [name for name in names if name in present] for names in (CLIP, TEXT, ID)
        )
        self._by_two_files = dataset.has_separate_sound and not present.isdisjoint(SOUND)
        self._clips = Clips({q.video for q in dataset.questions}, {} if self._by_two_files else dataset.clip_names)
        suffixes = prompting.suffix, Prompting.suffix, prompting.qa_suffix, Prompting.qa_suffix, cmm.SUFFIX
        self._wordings = Wordings((question.text for question in dataset.questions), suffixes)
        self.repeats: dict[Asked, list[Question]] = defaultdict(list)
        self._of_clip: dict[str, set[str]] = defaultdict(set)
        self._of_id: dict[tuple[str, str], list[Question]] = defaultdict(list)
        for question in dataset.questions:
            video, wording = self._asked(question)
            self.repeats[video, wording].append(question)
            self._of_clip[video].add(wording)
            given = dataset.given_ids.get(question.id, {})
            for column in self._id_columns if given else ():
                self._of_id[column, as_number(given.get(column) or next(iter(given.values())))].append(question)
        self._names_our_clips = any(self._clip(self._names(row)) for row in rows)

    @cached_property
    def _of_wording(self) -> dict[str, list[str]]:
        clips = defaultdict(list)
        for video, wording in self.repeats:
            clips[wording].append(video)
        return clips

    def matches(self) -> Iterator[tuple[Row, Match]]:
        """Rows for other questions are left out."""
        by_id = [self._by_id(row) if self._of_id else [] for row in self._rows]
        # Decided for the whole file: one number can be a question's id, a clip's, or a row's.
        ids_hold = any(by_id) and sum(map(bool, by_id)) > sum(
            bool(self._with_its_id(row) or (not self._names(row) and self._by_content(row, id_is_clip=True)))
            for row, own in zip(self._rows, by_id, strict=True)
            if not own
        )
        for row, own in zip(self._rows, by_id, strict=True):
            found = own if ids_hold and own else self._by_content(row, id_is_clip=not ids_hold)
            if len(found) > 1:
                shown = shown_by(row, [question for match in found for question in self.repeats[match.asked]])
                fitting = set(map(self._asked, shown))
                found = [match for match in found if match.asked in fitting] or found
            if len(found) > 1:
                first, second = (f"{match.asked[1]!r} on {match.asked[0]}" for match in sorted(found)[:2])
                raise InputError(f"{row.place}: it could answer {first} or {second}; give one clip and one question")
            if found:
                yield row, found[0]

    def mismatch(self) -> str:
        """One row beside the question that it comes nearest to."""
        row = next((row for row in self._rows if self._clip(self._names(row))), self._rows[0])
        video, questions = self._clip(self._names(row)), self._dataset.questions
        question = next((question for question in questions if question.video == video), questions[0])
        theirs = [*self._ids(row).values()], self._names(row), self._texts(row)
        ours = [*self._dataset.given_ids.get(question.id, {}).values()], [question.video], [question.text]
        return "\n".join(
            f"  {place}: "
            + ", ".join(
                f"{key} {own[0]!r:.300}" for key, own in zip(("id", "clip", "question"), side, strict=True) if own
            )
            for place, side in ((row.place, theirs), (self._dataset.path, ours))
        )

    def _by_id(self, row: Row) -> list[Match]:
        fitting = [question for question in self._with_its_id(row) if self._fits(row, question)]
        if len(fitting) == 1:
            return [Match(self._asked(fitting[0]), fitting[0].id)]
        return (fitting and self._by_content(row, id_is_clip=False)) or [*{Match(self._asked(q)) for q in fitting}]

    def _with_its_id(self, row: Row) -> list[Question]:
        found = (self._of_id.get((column, as_number(given))) for column, given in self._ids(row).items())
        return min(filter(None, found), key=len, default=[])

    def _fits(self, row: Row, question: Question) -> bool:
        """An id is not believed against a row that plainly names another clip or another question."""
        video, wording = self._asked(question)
        names, texts = self._names(row), self._texts(row)
        if (clip := self._clip(names)) != video and self._names_our_clips and names:
            return False
        if named := self._named(texts, self._wordings.known)[0]:
            return wording in named or wording in self._named(texts, {wording})[0]
        if clip or not all(map(_COUNTER.fullmatch, self._ids(row).values())):
            return True
        # Any data set has a question 7, so something else must be in common.
        words, said = (set(re.findall(r"\w+", text.casefold())) for text in (wording, " ".join(texts)))
        return len(words & said) >= LEAST_SHARED_WORDS * len(words) if texts else not names

    def _by_content(self, row: Row, *, id_is_clip: bool) -> list[Match]:
        names, texts, ids = self._names(row), self._texts(row), self._ids(row)
        if not texts and not ids:
            raise InputError(f"{row.place}: `text` is missing or empty, and there is no `question_id`")
        if ids or names:
            # The papers' scripts write the clip's id as `id` for AVHBench, and the question's for other benchmarks.
            clip = self._clip(names) if names or not id_is_clip else self._clips.find([*ids.values()][-1])
            if not clip:
                return []
            wordings, wrapped = self._named(texts, self._of_clip[clip])
            return [Match((clip, wording), None, wrapped) for wording in wordings]
        wordings, wrapped = self._named(texts, self._wordings.known)
        return [Match((clip, wording), None, wrapped) for wording in wordings for clip in self._of_wording[wording]]

    def _named(self, texts: list[str], among: set[str]) -> tuple[set[str], bool]:
        if exact := among.intersection(map(self._wordings.plain, texts)):
            return exact, False
        return {wording for text in texts for wording in self._wordings.inside(text, among)}, True

    def _asked(self, question: Question) -> Asked:
        return question.video, self._wordings.plain(question.text)

    def _clip(self, names: list[str]) -> str | None:
        return next(filter(None, map(self._clips.find, names)), None)

    def _names(self, row: Row) -> list[str]:
        if self._by_two_files:
            return [cmm.clip_id(row.replacing(video_path=row.optional(CLIP), audio_path=row.optional(SOUND)))]
        return [*row.texts(self._clip_columns).values()]

    def _texts(self, row: Row) -> list[str]:
        return [*row.texts(self._text_columns).values()]

    def _ids(self, row: Row) -> dict[str, str]:
        return row.texts(self._id_columns)
