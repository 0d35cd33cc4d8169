"""Finds the final answer in what a model wrote, and reads Yes or No out of it."""

import re
from functools import lru_cache

from pydantic_core import from_json

YES, NO = "Yes", "No"
_READINGS = dict.fromkeys(["yes", "true", "是", "是的", "对", "对的", "對", "對的", "有", "有的", "正确", "正確"], YES)
_READINGS |= dict.fromkeys(
    ["no", "false", "否", "不", "不是", "不对", "不對", "没", "没有", "沒有", "错误", "錯誤"], NO
)

_THOUGHT = "(?:seed:)?(?:think|thinking|thought|reason|reasoning)"
_REASONING_STARTS = re.compile(rf"(?i)[<◁\[]{_THOUGHT}[>▷\]]|<\|begin_of_thought\|>|<\|channel\|>analysis")
_REASONING_ENDS = re.compile(rf"(?i)[<◁\[]/{_THOUGHT}[>▷\]]|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>")

# Roles as chat templates write them, and as they are left once special tokens are skipped.
_ASSISTANT = re.compile(
    r"(?<=[|n]>)(?:assistant|model)\b|(?i:<[|\uff5c]assistant[|\uff5c]>)|\[/INST\]|### Response:"
    r"|\b(?:ASSISTANT|Assistant) ?:|(?<! )assistant(?::|\r?\n)|(?<=[.?] )assistant\s|(?m:^(?:model|Assistant)\r?\n)"
)
_USER = re.compile(r"(?m)\bUSER:|^(?:### )?(?:User|Human|user)(?::|\r?$)|\[INST\]|(?i:<[|\uff5c]user[|\uff5c]>)")
_OPENS_CHAT = re.compile(r"(?i)(?:system|user|human)\b|\[INST\]|### |A chat between|You are |Below is an instruction")
_END = re.compile(
    r"</s>|<eos>|<end_of_(?:turn|utterance)>"
    r"|<[|\uff5c](?:im_end|endoftext|end|eot_id|eom_id|end_of_text|end▁of▁sentence|return)[|\uff5c]>"
)
# Some tokenizers start a text, or pad it, with their end token.
_LEADING_ENDS = re.compile(rf"(?:\s|{_END.pattern})*")
_SPECIAL = re.compile(
    r"<[|\uff5c][^<>\s]{1,40}>|</?(?:s|bos|eos|pad|start_of_turn|image|video|audio|answer|b|i|p|em|strong)>"
)
_LEADING_SPECIALS = re.compile(rf"(?:\s|{_SPECIAL.pattern})*")
_BEFORE_QUESTION = re.compile(r"(?i)(?:(?:question|q|user|human):)?")
_INSTRUCTION = re.compile(r"(?i)\s*(?:please )?(?:answer|respond|reply) (?!is\b)[^.:\n]{1,120}[.:\n]")

_ANSWER_STARTS = re.compile(r"(?i)<(?:final_)?answer>|<\|begin_of_(?:box|solution)\|>")
_ANSWER_ENDS = re.compile(r"(?i)</(?:final_)?answer>|<\|end_of_(?:box|solution)\|>")
_BOXED = re.compile(r"\\boxed ?\{((?:[^{}]|\{[^{}]*\})*)\}")
_LATEX_TEXT = re.compile(r"\\(?:text|math)[a-z]{0,4}\{([^{}]*)\}")
_LEAD_IN = re.compile(
    r"(?i)[\s*_#]*+(?:(?:(?:the|my) )?(?:(?:final|correct|short|best) )?(?:answer|response(?=:))[*_]*+"
    r"(?: is\b:?| ?[:\uff1a]|\n)|(?:最终|正确)?(?:答案|回答|答)(?:[是为]?[:\uff1a]|[是为](?=\w)))[*_]*+"
)

# A key shows that it is one, also if the text is cut there.
_OPENS_OBJECT = re.compile(r'(?i)(?:```(?:json)?\s*+)?(?=\{\s*+"[^"]*+(?:"\s*+(?::|$)|$))')

_TAG = re.compile(r"<(?!yes>|no>)/?[a-z|][^<>]{0,40}>", re.IGNORECASE)
# Only Yes/No drops an option's letter: for another task, the letter may be the answer.
_LETTER = re.compile(r"[\s*_(\[]*+[A-Da-d][.):\]]")
# A hyphen, slash or apostrophe joins: "no-one" and "yes/no" are not answers. Chinese words end without a space.
_WORD = re.compile(r"是的|不是|[没沒]有|[^\W_]+(?:[-/'\N{RIGHT SINGLE QUOTATION MARK}][^\W_]+)*")


@lru_cache(maxsize=2**16)
def is_exact(answer: str) -> bool:
    """The paper's rule: nothing but `Yes` or `No`, less any reasoning."""
    return _REASONING_ENDS.split(answer)[-1].strip() in (YES, NO)


def parse(answer: str) -> str | None:
    """`Yes` or `No` if the final answer's first word says so. Otherwise None."""
    return yes_or_no(final_answer(answer))


@lru_cache(maxsize=2**16)
def yes_or_no(final: str) -> str | None:
    """The first word of a final answer, ignoring case, punctuation and markup."""
    text = _TAG.sub(" ", without_json(final))
    word = _WORD.search(_after(_LETTER, text))
    return _READINGS.get(word[0].lower()) if word else None


@lru_cache(maxsize=2**16)
def final_answer(text: str, question: str = "") -> str:
    """Without an echo, reasoning, end tokens or a lead-in; or what an answer tag or box holds. Empty if there is none.

    An echo without roles can only be told from an answer if the `question` is given.
    """
    text = _REASONING_ENDS.split(_without_echo(text.strip(), question))[-1]
    text = _END.split(_after(_LEADING_ENDS, text), maxsplit=1)[0]
    if runs_on := _USER.search(text, 1):
        text = text[: runs_on.start()]
    if _REASONING_STARTS.search(text):
        return ""
    text = _ANSWER_ENDS.split(_ANSWER_STARTS.split(text)[-1])[0]
    if boxed := _BOXED.findall(text):
        text = _LATEX_TEXT.sub(r"\1", boxed[-1])
    return _after(_LEAD_IN, _SPECIAL.sub(" ", text)).strip()


def without_json(final: str) -> str:
    """Of a JSON object, fenced or not, only its `answer`, or nothing. The token limit may have cut it anywhere."""
    if not (opening := _OPENS_OBJECT.match(final)):
        return final
    try:
        fields = from_json(final[opening.end() :], allow_partial="trailing-strings")
    except (ValueError, TypeError):  # As in {"answer": Yes}. A lone surrogate gives the TypeError.
        return final.partition('"answer":')[2]
    match {name.lower(): value for name, value in fields.items()}.get("answer"):
        case (str() | int() | float() as answer) | [str() as answer]:
            return final_answer(str(answer))
    return ""


def shows_reasoning(text: str) -> bool:
    return bool(_REASONING_STARTS.search(text) or _REASONING_ENDS.search(text))


def reasons_from_the_start(text: str) -> bool:
    """Its reasoning ends without having started: the chat template opened it."""
    return bool(_REASONING_ENDS.search(text)) and not _REASONING_STARTS.search(text)


def _without_echo(text: str, question: str) -> str:
    asked_at = text.find(question) if question else -1
    turns = list(_ASSISTANT.finditer(text))
    if turns and _is_prompt(text[: turns[0].start()], turns[0][0], question):
        return text[next((turn for turn in turns if 0 <= asked_at < turn.start()), turns[-1]).end() :]
    if asked_at >= 0 and _BEFORE_QUESTION.fullmatch(_SPECIAL.sub("", text[:asked_at]).strip()):
        return _after(_INSTRUCTION, text[asked_at + len(question) :])
    return text


def _is_prompt(before: str, role: str, question: str) -> bool:
    """What comes before the assistant's role may also be an answer, from a model that goes on to make up turns."""
    head = _after(_LEADING_SPECIALS, before)
    if not head or _OPENS_CHAT.match(head) or _USER.match(before):
        return True
    if _REASONING_STARTS.match(head) or yes_or_no(head):
        return False
    could_be_prose = role.endswith((":", " "))
    return bool(question and question in head) or not (could_be_prose or _USER.search(head) or _END.search(head))


def _after(opening: re.Pattern[str], text: str) -> str:
    found = opening.match(text)
    return text[found.end() :] if found else text
