"""Makes `-k all` and `-k conflict` mean those slices."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pytest

from ..data.questions import ALL, CONDITIONS
from .planning import names_of

# Stand-ins that no name holds, and that hold nothing a user would search for.
KEYWORDS = {name: f"[{'+' * number}]" for number, name in enumerate((ALL, *CONDITIONS), 1)}


@contextmanager
def slices_as_whole_words(config: pytest.Config, items: Sequence[pytest.Item]) -> Iterator[None]:
    """-k matches any part of any name: "all" is in "Hallucination" and "small", and "conflict" is a suite's folder."""
    typed = config.option.keyword
    config.option.keyword = re.sub(r"[^\s()]+", lambda word: KEYWORDS.get(word[0].lower(), word[0]), typed)
    for item in items if config.option.keyword != typed else ():
        item.extra_keyword_matches.update(KEYWORDS[name] for name in KEYWORDS if _matches(item, name))
    try:
        yield
    finally:
        config.option.keyword = typed


def _matches(item: pytest.Item, word: str) -> bool:
    names = names_of(item)
    if names is None:
        return any(word in name.lower() for name in (*item.keywords, *item.listextrakeywords()))
    if word in (names.slice or "").split("/"):
        return True
    own = [node.name.partition("[")[0] for node in item.listchain() if not isinstance(node, pytest.Directory)]
    own += [marker.name for marker in item.iter_markers()]
    return word in re.split(r"[\W_]+", " ".join(own[1:]).lower())
