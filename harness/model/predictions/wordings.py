"""Finds a question in whatever prompt was wrapped around it."""

import re
import unicodedata
from collections.abc import Container, Iterable, Sequence
from functools import cache, cached_property, lru_cache
from typing import Any

from ...data.formats.plain import MEDIA_TAG
from ...data.rows import tidy

# As word processors replace them.
PLAIN_MARKS = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
INSTRUCTIONS = ("answer", "please", "reply", "respond")
_WORD = re.compile(r"([^\W_]+)")
_WITHIN_SENTENCE = re.compile(r"[ ,]*|[-'\u2019/]")


@lru_cache(maxsize=2**16)
def spaced_words(text: str) -> str:
    """With a space on either side of each, so that `in` finds only whole words."""
    return " ".join(["", *_WORD.findall(text.casefold()), ""])


class Wordings:
    def __init__(self, texts: Iterable[str], suffixes: Sequence[str]) -> None:
        self._suffixes = [suffix.strip().casefold() for suffix in suffixes]
        self.plain = cache(self._plain)
        self._spans = cache(self._find_spans)
        self.known = set(map(self.plain, texts))

    def inside(self, text: str, among: Container[str]) -> set[str]:
        """Those that it holds as whole sentences, but not as part of a longer one of them."""
        found, reached = set(), (0, 0)
        for start, end, wording in self._spans(text):
            if wording in among and (end > reached[1] or (start, end) == reached):
                found.add(wording)
                reached = start, end
        return found

    def _plain(self, text: str) -> str:
        wording = tidy(MEDIA_TAG.sub(" ", text)).casefold().translate(PLAIN_MARKS)
        for suffix in self._suffixes:
            wording = wording.removesuffix(suffix).rstrip()
        return wording

    @cached_property
    def _tree(self) -> dict[str, Any]:
        """Word by word, so that a search costs no more in a larger data set. The key "" holds what ends there."""
        tree: dict[str, Any] = {}
        for wording in self.known:
            node = tree
            for word in _WORD.findall(wording):
                node = node.setdefault(word, {})
            node.setdefault("", []).append(wording)
        return tree

    def _find_spans(self, text: str) -> list[tuple[int, int, str]]:
        parts = _WORD.split(unicodedata.normalize("NFC", MEDIA_TAG.sub("\n", text)))
        gaps, words = parts[::2], parts[1::2]
        # "Why is the dog barking?" and "Is the dog barking loudly?" do not wrap "Is the dog barking?".
        breaks = [
            word[0].isupper() or word in INSTRUCTIONS or not _WITHIN_SENTENCE.fullmatch(gap)
            for gap, word in zip(gaps, words, strict=False)
        ] + [True]
        spans = []
        for start in (n for n in range(len(words)) if n == 0 or breaks[n] or "," in gaps[n]):
            node, end = self._tree, start
            while end < len(words) and (node := node.get(words[end].casefold(), {})):
                end += 1
                spans += [(start, end, wording) for wording in node.get("", ()) if breaks[end]]
        return sorted(spans, key=lambda span: (span[0], -span[1]))
