"""How likely each answer was, Yes and No or the options' letters, from logits or from a server's log-probabilities."""

import math
from collections.abc import Callable, Sequence

from ..data.choosing import chosen_letter
from ..data.questions import LETTERS
from ..data.reading import NO, YES, final_answer, parse, yes_or_no
from .jobs import Answer


def answer_words(options: int) -> tuple[str, ...]:
    return tuple(LETTERS[:options]) or (YES, NO)


def spellings(word: str) -> list[str]:
    """The plain one first. A letter has no lower-case one, since "a" is a word."""
    return [word, word.lower(), word.upper()] if len(word) > 1 else [word, f"({word}", f"[{word}", f"*{word}"]


def answer_position(text_up_to: Callable[[int], str], tokens: Sequence[str], options: int = 0) -> int:
    """Which token says the answer, after any reasoning or lead-in; or else the first that holds a word."""

    def read(text: str) -> str | None:
        return chosen_letter(final_answer(text), answer_words(options)) if options else parse(text)

    words = [place for place, token in enumerate(tokens) if any(map(str.isalnum, token))]
    for place in reversed(words if len(words) > 1 else []):
        said = read(tokens[place]) if options else yes_or_no(tokens[place])
        if said and read(text_up_to(place + 1)) == said != read(text_up_to(place)):
            return place
    return words[0] if words else 0


def note_confidence(answer: Answer, logits: Sequence[float], options: int) -> None:
    """From one logit for each of `answer_words`. There is none if every one is impossible."""
    chances = [math.exp(logit - max(logits)) for logit in logits]
    if math.isfinite(total := sum(chances)):
        shares = [chance / total for chance in chances]
        answer.p_yes, answer.p_options = (None, shares) if options else (shares[0], None)
