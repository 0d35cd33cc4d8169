"""Whether a short answer is the reference answer, written another way."""

import re
import unicodedata

from ...data.questions import Question
from ...data.reading import yes_or_no
from .words import LETTER, spaced

ARTICLES = frozenset(["a", "an", "the"])
_NUMBER_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen twenty"
)
NUMBERS = {word: str(value) for value, word in enumerate(_NUMBER_WORDS.split())}
# A number keeps its sign and its point, or -1, 1.5 and "1 5" would be alike.
_WORD = re.compile(rf"(?:(?<!\w)-)?\d+(?:\.\d+)?(?![^\W_])|{LETTER}+")


def normalised(text: str) -> list[str]:
    """Without case, punctuation, underscores or articles, and with number words as digits."""
    words = _WORD.findall(spaced(unicodedata.normalize("NFKC", text).casefold()))
    # "A" alone is a choice among options.
    return [NUMBERS.get(word, word) for word in words if word not in ARTICLES] or words


def matches(answer: str, question: Question) -> bool:
    """The whole final answer must match: one that merely holds the reference could list every possibility."""
    if question.is_yes_no:
        return yes_or_no(answer) == question.label
    return (normalised(answer) or answer.strip()) == (normalised(question.label) or question.label)


def mentions(answer: str, question: Question) -> bool:
    return f" {' '.join(normalised(question.label))} " in f" {' '.join(normalised(answer))} "
