"""From the rows that match a question to its one reply."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...base.errors import InputError
from ...compute.fill import Failure
from ...data.columns import bare_file
from ...data.datasets import Dataset
from ...data.prompting import Prompting
from ...data.questions import Question
from ...data.rows import Row
from ..jobs import Answer
from .crashes import is_crash
from .matching import Asked, Match, Matcher
from .outputs import LABEL, ROLES, read_outputs
from .shown_options import rows_for

NO_ERROR = ("", "none", "null", "nan", "false", "0", "0.0")


def match_predictions(source: Path, dataset: Dataset, prompting: Prompting) -> dict[str, Answer | Failure]:
    """A reply for every question of the data set, by its id. Repeated questions share out their rows."""
    path, matcher = bare_file(source), Matcher(dataset, prompting, read_outputs(source, dataset))
    found: dict[Asked, list[tuple[Row, Match]]] = defaultdict(list)
    for row, match in matcher.matches():
        found[match.asked].append((row, match))
    if not found:
        raise InputError(f"{path}: no row matches any question; is it for another data set?\n{matcher.mismatch()}")

    replies = {}
    for asked, repeats in matcher.repeats.items():
        # Beside the question's very words, a longer text is likelier another question than a prompt.
        has_exact = not all(match.wrapped for _, match in found[asked])
        by_id: dict[str | None, list[Row]] = defaultdict(list)
        for row, match in found[asked]:
            if not (has_exact and match.wrapped) or isinstance(_reply(row, repeats[0]), Failure):
                by_id[match.question if len(repeats) > 1 else None].append(row)
        sharing = [question for question in repeats if question.id not in by_id]
        for question in repeats:
            rows, among = (by_id[question.id], [question]) if question.id in by_id else (by_id[None], sharing)
            if question.options and rows:
                replies[question.id] = _choose_by_options(question, among, rows)
            else:
                replies[question.id] = _choose(question, among, rows) if rows else Failure(f"{path} has no row for it")
    return replies


def _reply(row: Row, question: Question) -> Answer | Failure:
    text, error = row.optional(ROLES["prediction"]), str(row.cells.get("error") or "").strip()
    if error.lower() not in NO_ERROR:
        return Failure(f"{row.place}: {row.replacing(error=error).optional(['error'])}")
    if text is None:
        return Failure(f"{row.place}: the prediction is null or an empty cell")
    if is_crash(text, question):
        return Failure(f"{row.place}: the script failed: {text:.200}")
    return Answer(text, p_yes=_probability(row) if question.is_yes_no else None)


def _probability(row: Row) -> float | None:
    if not (text := row.optional(ROLES["p_yes"])):
        return None
    with suppress(ValueError):
        value = float(text.replace(",", "."))  # As a spreadsheet writes it in much of the world.
        if math.isnan(value) or 0 <= value <= 1:
            return None if math.isnan(value) else value
    raise InputError(f"{row.place}: `p_yes` must be a probability from 0 to 1, not {text!r}")


def _choose_by_options(question: Question, repeats: list[Question], rows: list[Row]) -> Answer | Failure:
    """A letter means nothing for other options, or for the same ones in another order."""
    if own := rows_for(question, repeats, rows):
        return _choose(question, [other for other in repeats if other.options == question.options], own)
    return Failure(f"{rows[0].place} has its clip and text, but no row has its id, or its options in their order")


def _choose(question: Question, repeats: list[Question], rows: list[Row]) -> Answer | Failure:
    if len(rows) == 1:
        return _reply(rows[0], question)
    rows = _stating(rows, ["task"], question.task) or rows
    if labelled := _stating(rows, LABEL, question.label):
        rows, repeats = labelled, [q for q in repeats if (q.task, q.label) == (question.task, question.label)]
    replies = [_reply(row, question) for row in rows]
    # A script that was resumed appends: a retry mends a failure, but an old answer does not mend a new failure.
    if isinstance(replies[-1], Failure):
        return replies[-1]
    answers = sorted(
        (reply for reply in replies if isinstance(reply, Answer)), key=lambda own: (own.text, own.p_yes or 0)
    )
    if answers[0].text == answers[-1].text:
        return answers[0]
    if len(answers) == len(repeats) and len({repeat.label for repeat in repeats}) == 1:
        return answers[repeats.index(question)]
    return Failure(f"{len(answers)} rows answer it differently, among them {rows[0].place} and {rows[-1].place}")


def _stating(rows: list[Row], names: Sequence[str], value: str) -> list[Row]:
    """If any row states this value, those that state no other: a failed row often has fewer columns."""
    stated = [next(iter(row.texts(names).values()), "").casefold() for row in rows]
    kept = [row for row, own in zip(rows, stated, strict=True) if own in ("", value.casefold())]
    return kept if value.casefold() in stated else []
