"""Reads which option an answer chooses: by its letter or by its text, and never by a guess."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from .questions import LETTERS
from .reading import without_json

# While an answer is read, one private character stands for each option's text, so that no letter in it is seen.
_QUOTES = "".join(chr(0xE000 + place) for place in range(len(LETTERS)))
_QUOTE = f"[{_QUOTES}]"
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"(?:(?<!\w)-)?\d+(?:[.:,]\d+)*|[{_UNSPACED}]|[^\W_\d{_UNSPACED}]+[#+]*")
_ARTICLE = re.compile(r"(?i)(?:an?|the) (?!(?:and|or|is)\b)(?=\w)")
_MARKUP = re.compile(rf"</?[a-z]{{2,12}}>|\\[a-z]{{2,8}}(?=\{{)|\\(?=[()\[\]])|[*_`${{}}\"\u201c\u201d]|{_QUOTE}")
_PLAIN = str.maketrans("\u2018\u2019\u3002\u3001\u3010\u3011\u2013\u2014", "''.,[]--")
_SMALL_LETTER = re.compile(r"(?:^|(?<=[(\[])|(?<=(?i:option|choice) )|(?<=(?i:answer):\s)|(?<=is ))[a-j](?=[.):\]]|$)")
_STEP_NUMBER = re.compile(r"(?m)^\d{1,2}[.)] +(?=\S)")
_ALL_LETTERS = re.compile(r"\(?\bA, B(?:, [C-I]){0,7},? or [C-J]\b\)?")
_LISTED = re.compile(rf"(?:\(?[A-J][.):] ?{_QUOTE}[\s.,;'\]]{{0,8}}+){{2,{len(LETTERS)}}}")
_MENTION = re.compile(
    rf"(?<![A-Za-z\d#-])(?<![A-Za-z]['.])(?P<letter>[A-J])(?![^\W{_UNSPACED}]|[#+]|['-][A-Za-z]|\.[A-Za-z]\.)"
    rf"(?P<quoted>[ .:,()\[\]'-]{{0,5}}{_QUOTE})?|{_QUOTE}"
)

# What stands before a mention, and after it. Each is looked for within _REACH characters.
_REACH = 60
_OPEN = r"[\s:(\['#>-]*+"
_NOUN = r"(?:(?:option|choice|letter|选项) ?)"
_STATES = re.compile(
    r"(?i)(?:(?:answer|(?:correct|best|right|my) (?:option|choice))(?: is| would be|'?\s?:)|答案[是为:]"
    rf"|\bI(?:'d| would|'ll| will)? (?:choose|pick|select|go with|go for)){_OPEN}{_NOUN}?{_OPEN}$"
)
_OFFERS = re.compile(
    r"(?i)(?:[.!?:\n(\[]|\b(?:is|are|was|be|it's|that's|so|but|therefore|thus|hence|maybe|probably|likely|actually|say"
    r"|think|guess|answer|choose|pick|select|go with|go for|es|est|ist),?"
    rf"|[选是为は]|选择|\b{_NOUN}){_OPEN}$"
)
_HEADS = re.compile(rf"(?i)\n{_OPEN}{_NOUN}?$")
_DENIED_BEFORE = re.compile(
    r"(?i)(?:\b(?:not|cannot|never|neither|nor|unlike|than|except|if|whether|wrong|incorrect|rules? out|eliminate)\b"
    r"|n't|不)(?:(?!\bbut\b|\bso\b)[^.,;!?\n])*$"
)
_DENIED_AFTER = re.compile(
    r"(?i)[ .:?)\]'-]*+(?:(?:is|are|was|does|can|would|seems) ?)?"
    r"(?:n[o']t\b(?! (?-i:[A-J])\b| the others)|wrong|incorrect|false|unlikely|不)|(?<=[A-J])\)?\?"
)
# There are many ways to set an option aside, so a sentence about one must be among the few that choose it.
_AFFIRMS = (
    r" (?:is|seems|would be)(?: to be| the| my| most| clearly| definitely| probably| likely)*"
    r" (?:correct|right|best|true|answer|accurate|appropriate|closest|(?:likely|choice|pick)(?! \w))\b"
    r"| (?:best \w+s|it is)\b| (?:fits|matches)\b(?! (?:no|poorly|less|only))"
)
_ENDS = re.compile(rf"(?i) ?(?:[.,;:!)\]\n(]|$|[{_UNSPACED}])|'| -|-(?!\w)| (?:because|since|as)\b|{_AFFIRMS}")
_TALKED_ABOUT = re.compile(rf"[.?!']{{0,3}}[)'](?!{_AFFIRMS}) (?:is|was|would|could|can|might|may|does|seems)\b")
_IN_A_PHRASE = re.compile(
    rf"(?<=A) \([a-z]+\) (?!is\b|because\b)[a-z{_QUOTES}]|(?<={_QUOTE})(?<![A-J][.)] .)(?:, \w+){{1,4}},? and \w"
)
"""As the A of "A (small) cat", and the first colour of "red, white and green"."""
_JOINS = re.compile(rf"(?i)(?!\.?\n\n)[\s.,;/&()\[\]'或和]*+(?:(?:and|or)\b(?: maybe| possibly)? ?{_NOUN}?)?{_OPEN}")
_PLURAL = re.compile(r"\b(?:and|or|are)\b")
_GOES_ON = re.compile(r" ?[/&]| (?:and|or|[B-J])\b")
_RETRACTS = re.compile(r"(?i)\b(?:wait|actually|correction|but it(?: is|'s))\b")
_GOES_THROUGH = re.compile(
    r"(?i)\b(?:analy[sz]|evaluat|consider|examin|check|review|assess|look|go)\w*(?: \w+){0,4} (?:options|choices)\b"
    r"|\beach (?:option|choice)\b"
)


class _Mention(NamedTuple):
    letter: str
    """Empty if it contradicts itself, or is one of several that are named together."""
    by_letter: bool
    is_offered: bool
    """One that is not, such as the B of "A, but also B", can only cast doubt on another."""
    is_stated: bool
    """As the answer, in so many words."""
    heads_a_line: bool
    start: int
    end: int


@lru_cache(maxsize=2**16)
def chosen_letter(final: str, options: tuple[str, ...], question: str = "") -> str | None:
    """Of a final answer. None if it chooses no option or several, or gives one option's letter and another's text."""
    letters, text = LETTERS[: len(options)], _plain(without_json(final))
    if whole := next((found[0] for found in _as_a_whole(text, options) if len(found) == 1), None):
        return whole
    keys = [_words(_without_article(_plain(option))) for option in options]
    if len(_words(question)) > 1:
        text = text.replace(_plain(question), "\n")
    text = _SMALL_LETTER.sub(lambda small: small[0].upper(), _with_quotes(_STEP_NUMBER.sub("", text), keys))
    text = _LISTED.sub(lambda run: "\n" if _count(run[0]) == len(options) else run[0], text)
    text = "\n" + _ALL_LETTERS.sub("these", text).strip()
    chosen = {own.letter for own in _deciding(text, list(_mentions(text, keys)))}
    return chosen.pop() if len(chosen) == 1 and chosen <= set(letters) else None


def letter_in(final: str) -> str | None:
    """The letter that it chooses, whatever the options are."""
    return chosen_letter(final, ("",) * len(LETTERS))


def _as_a_whole(text: str, options: Sequence[str]) -> Iterator[list[str]]:
    """The letters that fit if it is nothing but a letter, an option's text, or both. Options may be or hold letters."""
    words = _words(text)
    yield [letter for letter in LETTERS[: len(options)] if words == (letter.lower(),) and "?" not in text]
    named = list(zip(LETTERS, map(_plain, options), strict=False))
    yield [letter for letter, option in named if text.rstrip(".").casefold() == option.rstrip(".").casefold() != ""]
    yield [letter for letter, option in named if words == (letter.lower(), *_words(option)) and text[1:2] != " "]


def _deciding(text: str, mentions: Sequence[_Mention]) -> Sequence[_Mention]:
    """Those that must agree: what is stated or comes first, or else the letters, or else the texts."""
    lettered = [own for own in mentions if own.by_letter and own.is_offered]
    heads = [own for own in lettered if own.heads_a_line]
    decisive = [own for own in mentions if own.is_stated] + _opening(text, heads)
    if decisive and not _RETRACTS.search(text, max(own.start for own in decisive)):
        return decisive
    if heads and not decisive and text[heads[0].end :].strip(" .?!')") and _GOES_THROUGH.search(text):
        return []  # It may have been cut off after the first.
    if lettered:
        return [own for own in mentions if own.by_letter or own.is_stated or own.start == 1]
    return mentions if any(own.is_offered for own in mentions) else []


def _mentions(text: str, keys: Sequence[tuple[str, ...]]) -> Iterator[_Mention]:
    """Those that may put an option forward. The A of "A dog" and the B of "not B" cannot."""
    found = [own for own in _MENTION.finditer(text) if _is_no_word(own, len(keys))]
    for own, following in zip(found, [*found[1:], None], strict=False):
        before, (letter, *_) = text[max(0, own.start() - _REACH) : own.start()], _letters(own)
        if _DENIED_BEFORE.search(before) or any(
            after.match(text, own.end()) for after in (_DENIED_AFTER, _TALKED_ABOUT, _IN_A_PHRASE)
        ):
            continue
        together = _letters(own)
        if following and _JOINS.fullmatch(text, own.end(), following.start()):
            if not (denial := _DENIED_AFTER.match(text, following.end())):
                together += _letters(following)
            elif _PLURAL.search(text, own.end(), denial.end()):
                continue  # As in "A and C are wrong".
        elif not (own["quoted"] or _ENDS.match(text, own.end()) or (own["letter"] and _STATES.search(before))):
            continue
        # Two options may have the same text.
        texts = {keys[LETTERS.index(named)] if named in LETTERS[: len(keys)] else named for named in together}
        is_one = len(texts) == 1 and bool(own["letter"] or keys.count(keys[LETTERS.index(letter)]) == 1)
        offered, stated, heads = (bool(pattern.search(before)) for pattern in (_OFFERS, _STATES, _HEADS))
        by_letter = bool(own["letter"]) or (offered and not is_one)
        yield _Mention(letter * is_one, by_letter, offered, offered and stated, heads, *own.span())


def _opening(text: str, heads: Sequence[_Mention]) -> list[_Mention]:
    """A letter that comes first is the answer, whatever is explained after it, unless each option is gone through."""
    if not heads or text[: heads[0].start].strip("\n (["):
        return []
    return [] if len(heads) > 1 and heads[0].letter + heads[1].letter in LETTERS else [heads[0]]


def _is_no_word(found: re.Match[str], options: int) -> bool:
    if found["letter"] not in ("A", "I"):
        return True
    after = found.string, found.end("letter")
    is_offered = found["letter"] in LETTERS[:options]
    return is_offered and bool(found["quoted"] or _ENDS.match(*after) or _GOES_ON.match(*after))


def _letters(found: re.Match[str]) -> list[str]:
    return [*(found["letter"] or ""), *(LETTERS[_QUOTES.index(char)] for char in found[0] if char in _QUOTES)]


def _count(listed: str) -> int:
    return sum(char in _QUOTES for char in listed)


def _with_quotes(text: str, keys: Sequence[tuple[str, ...]]) -> str:
    """The longest option first, since one may be the start of another."""
    spans, parts, place, done = list(_WORD.finditer(text)), [], 0, 0
    words = tuple(span[0].casefold() for span in spans)
    letters = {(letter.lower(),) for letter in LETTERS[: len(keys)]}
    quotable = sorted((key for key in keys if key and key not in letters), key=len, reverse=True)
    while place < len(words):
        first = place + bool(_ARTICLE.match(text, spans[place].start()))
        ends = (n + len(key) for key in quotable for n in (place, first) if words[n : n + len(key)] == key)
        if end := next(ends, None):
            key = words[place:end] if words[place:end] in keys else words[first:end]
            parts += [text[done : spans[place].start()], _QUOTES[keys.index(key)]]
            done = spans[end - 1].end()
        place = end or place + 1
    return "".join([*parts, text[done:]])


def _plain(text: str) -> str:
    return _MARKUP.sub("", unicodedata.normalize("NFKC", text)).translate(_PLAIN).strip()


def _words(text: str) -> tuple[str, ...]:
    return tuple(word.casefold() for word in _WORD.findall(text))


def _without_article(text: str) -> str:
    return text[found.end() :] if (found := _ARTICLE.match(text)) else text
