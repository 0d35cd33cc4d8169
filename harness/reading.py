"""Reads Yes or No out of a model's answer."""

import re
from functools import lru_cache

YES, NO = "Yes", "No"
_TAG = re.compile(r"<(?!yes>|no>)/?[a-z|][^<>]{0,40}>", re.IGNORECASE)
# A hyphen, slash or apostrophe joins: "no-one" and "yes/no" are not answers.
_WORD = re.compile(r"[^\W_]+(?:[-/'\N{RIGHT SINGLE QUOTATION MARK}][^\W_]+)*")


def is_exact(answer: str) -> bool:
    """The paper's rule: nothing but `Yes` or `No`."""
    return answer.strip() in (YES, NO)


@lru_cache(maxsize=2**16)
def parse(answer: str) -> str | None:
    """`Yes` or `No` if that is the first word, ignoring case, punctuation and markup. Otherwise None."""
    word = _WORD.search(_TAG.sub(" ", answer))
    return {"yes": YES, "no": NO}.get(word[0].lower()) if word else None
