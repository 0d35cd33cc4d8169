"""Tells what a script wrote when it failed from what a model said."""

import re

from ...data.choosing import chosen_letter
from ...data.questions import Question
from ...data.reading import parse
from .wordings import spaced_words

_MARKER = re.compile(
    r"""[\W_]{0,4}(
        (error|err|exception|oom|nan)[\W_]*$
      | ([a-z]+[ _])?(error|exception)(\ code)?\ ?[:\]>]
      | (api|inference|generation|request|decoding|model)[ _](error|failed|failure)[\W_]*$
      | (error|exception)[ _](occurred|processing|during|while|loading|generating|reading|decoding)\b
      | an\ (unexpected\ )?(error|exception)\ (has\ )?occurred\ ?[:.]?($|(?<=:))
      | (?-i:(ERROR|FAILED)(\b|_)|[\w.]{0,80}[a-zA-Z](Error|Exception)([:(]|$))
      | failed\ ?: | failed\ to\ (obtain|get|generate)\ (an?\ )?(answer|response)
      | traceback\ \(most\ recent | cuda\ out\ of\ memory | (?<=\#)(n/a|name\?|value!|ref!)
    )""",
    re.IGNORECASE | re.VERBOSE,
)
# These could answer an open question, but not one that asks for Yes or No.
_TROUBLE = re.compile(
    r"[\W_]{0,4}(an\ )?(error|exception|fail(ed|ure)?|time[d ]{0,2}out|request timed out|skipped|out of memory"
    r"|rate limit|internal server error|(null|n/a)$)(\b|_)",
    re.IGNORECASE,
)


def is_crash(text: str, question: Question) -> bool:
    if question.is_yes_no:
        return bool(_MARKER.match(text) or (_TROUBLE.match(text) and not parse(text)))
    if question.options:
        return bool(_MARKER.match(text) or _TROUBLE.match(text)) and not chosen_letter(text, tuple(question.options))
    # A clip may well show the word "error". Then the reference has it, or the question offers it.
    return bool(_MARKER.match(text)) and not any(
        spaced_words(text) in spaced_words(own) for own in (question.label, question.text)
    )
