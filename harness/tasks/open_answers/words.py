"""Words in any script. Where a script has no spaces, each character counts as one."""

import re
import unicodedata

# Vowel signs and tone marks, which \w leaves out.
_MARKS = "".join(mark for mark in map(chr, range(0x300, 0x3100)) if unicodedata.category(mark).startswith("M"))
LETTER = rf"(?:[^\W_]|[{_MARKS}])"
# Thai, Lao, Tibetan and Burmese; Khmer; Chinese and Japanese, with their punctuation.
_UNSPACED = re.compile(
    rf"[\u0e00-\u109f\u1780-\u17ff\u3001-\u312f\u31f0-\u9fff\uf900-\ufaff\uff01-\uff9f\U00020000-\U0003ffff][{_MARKS}]*"
)


def spaced(text: str) -> str:
    return _UNSPACED.sub(r" \g<0> ", text)
