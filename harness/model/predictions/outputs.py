"""Reads the rows that scripts and evaluation frameworks write."""

from pathlib import Path
from typing import Any

from ...base.errors import InputError
from ...data.choosing import letter_in
from ...data.columns import bare_file, read_table, refuse_rivals
from ...data.datasets import Dataset
from ...data.formats import activitynet_qa, music_avqa, plain
from ...data.reading import final_answer, parse
from ...data.rows import Columns, Row, column_name, tidy

CLIP = (*plain.VIDEO, "videos")
SOUND = ("audio_path", "audio", "audios")
TEXT = (*plain.TEXT, "input", "query", "messages", "conversations")
# Not `answer`: in AVCD's outputs, and in question files, that is the label.
PREDICTION = ("prediction", "pred", "response", "output", "model_answer", "model_output", "completion")
LMMS_EVAL_PREDICTION = "filtered_resps"
LABEL = ("label", "gold_label", "answer", "anser", "target", "ref", "labels")
OPTIONS = ("options", "choices", "choice", "candidates")
ROLES = {
    "prediction": (*PREDICTION, LMMS_EVAL_PREDICTION),
    "video": CLIP,
    "question": TEXT,
    "id": plain.ID,
    "label": LABEL,
    "task": ("task",),
    "error": ("error",),
    "p_yes": ("p_yes",),
}


def read_outputs(source: Path, dataset: Dataset) -> list[Row]:
    """Flat rows, with one answer each."""
    path, names = bare_file(source), ROLES["prediction"]
    headers: list[Columns] = [[names, (*CLIP, *plain.ID, *TEXT)], [plain.ID, ["answer"]]]
    rows = read_table(source, ROLES, *headers, flatten=lambda row: [*map(_flat, _by_question(row))])
    present = set().union(*(row.cells for row in rows))
    if present - set(plain.ID) == {"answer"} and path.resolve() != activitynet_qa.answers_file(dataset.path).resolve():
        return [Row(row.place, _without(row, {"answer"}) | {"prediction": row.cells.get("answer")}) for row in rows]
    if present.isdisjoint(names):
        raise InputError(
            f"{path}: no `{'` or `'.join(PREDICTION[:4])}` among its columns ({', '.join(rows[0].cells)}); "
            f"name the model's answer after the file, as in {path.name}:prediction=COLUMN"
        )
    if len(rivals := present.intersection(names)) > 1:
        unused = {name for name in rivals if all(row.cells.get(name) in (None, "") for row in rows)}
        rows = [Row(row.place, _without(row, unused)) for row in rows]
        refuse_rivals(rows, "prediction", names, _same_answer)
    return rows


def _without(row: Row, names: set[str]) -> dict[str, Any]:
    return {name: cell for name, cell in row.cells.items() if name not in names}


def _same_answer(row: Row, *names: str) -> bool:
    """Scripts often keep the Yes, No or letter that they read beside the whole answer."""
    texts = [row.optional([name]) or "" for name in names]
    letters = {letter_in(final_answer(text)) for text in texts}
    is_one_letter = len(letters) == 1 and None not in letters
    return is_one_letter or len({parse(text) or tidy(text).casefold() for text in texts}) == 1


def _by_question(row: Row) -> list[Row]:
    """Video-MME's and OmniVideoBench's scripts list the questions within their clip's row."""
    inner = row.cells.get("questions")
    if not (inner and isinstance(inner, list) and all(isinstance(own, dict) for own in inner)):
        return [row]
    shared = _without(row, {"questions"})
    return [
        Row(f"{row.place}, question {number}", shared | {column_name(name): cell for name, cell in own.items()})
        for number, own in enumerate(inner, 1)
    ]


def _flat(row: Row) -> Row:
    if "question_content" in row.cells and "templ_values" in row.cells:
        row = row.replacing(text=music_avqa.question_text(row))
    nested = {name: cell for name, cell in row.cells.items() if isinstance(cell, (list, dict))}
    if not nested:
        return row
    lifted: dict[str, Any] = {}
    if LMMS_EVAL_PREDICTION in row.cells:
        # lmms-eval leaves the question's own row in `doc`, or parts of it under a metric's name.
        for cell in (*nested.values(), nested.get("doc")):
            if isinstance(cell, dict):
                own = {column_name(name): value for name, value in cell.items()}
                lifted |= {name: own[name] for name in (*CLIP, *SOUND, *plain.ID, *OPTIONS, "question") if name in own}
    cells = lifted | row.cells
    return Row(row.place, {name: _asked(cell) if name in TEXT else _only_item(cell) for name, cell in cells.items()})


def _only_item(cell: Any) -> Any:
    while isinstance(cell, list) and len(cell) <= 1:
        cell = cell[0] if cell else None
    return cell


def _asked(cell: Any) -> Any:
    """Of a chat, as ms-swift and video-SALMONN 2 write it, the user's last turn."""
    turns = [turn for turn in (cell if isinstance(cell, list) else [cell]) if isinstance(turn, dict)]
    users = [turn for turn in turns if turn.get("role", turn.get("from")) in ("user", "human")]
    content = users[-1].get("content", users[-1].get("value")) if users else cell
    if users and isinstance(content, list):
        return "\n".join(str(part.get("text") or "") for part in content if isinstance(part, dict))
    return _only_item(content)
