"""How a multiple-choice question is worded: by the user's template, as its makers do, or plainly."""

import os
import re
from dataclasses import replace

from ..base.errors import InputError
from ..base.files import read_text
from ..base.options import Options, user_path
from ..base.text import quoted
from .prompting import OPEN_TOKENS, Prompt, Prompting
from .questions import LETTERS, Question

PLAIN = "{question}\n{options}\nAnswer with the option's letter from the given choices directly."
CLIP = "{clip}"
MAKERS, NO_TEMPLATE = "the makers'", "plain"
_FIELD = re.compile(r"\{(question|options)\}")


def choice_prompt(question: Question, prompting: Prompting) -> Prompt:
    if prompting.makers and not prompting.template:
        prompt = prompting.makers(question)
    else:
        prompt = filled(prompting.template or PLAIN, question)
    limit = prompting.max_new_tokens or prompt.max_new_tokens
    return replace(prompt, max_new_tokens=limit, options=len(question.options))


def template_used(prompting: Prompting) -> str:
    """For the provenance."""
    return prompting.template or (MAKERS if prompting.makers else NO_TEMPLATE)


def filled(template: str, question: Question, max_new_tokens: int = OPEN_TOKENS) -> Prompt:
    """In one pass, so that braces in a question, or any others in the template, stay text."""
    options = "\n".join(f"{letter}. {text}" for letter, text in zip(LETTERS, question.options, strict=False))
    fields = {"question": question.text, "options": options}
    before, text = (_FIELD.sub(lambda field: fields[field[1]], part) for part in template.rpartition(CLIP)[::2])
    return Prompt(text, max_new_tokens, before)


def own_template(options: Options) -> str | None:
    """From a file, less its last line break; or as typed, where \\n stands for one."""
    if not (given := options.template):
        return None
    if os.path.isfile(path := options.folder("template") / user_path(given)):  # noqa: PTH113 (it may be too long)
        template, what = read_text(path).removesuffix("\n"), f"the template {path}"
    else:
        template, what = given.replace("\\n", "\n"), f"the template {quoted(given)} is no file, and"
    if missing := [field for field in ("{question}", "{options}") if field not in template]:
        raise InputError(f"{what} lacks {' and '.join(missing)}")
    if template.count(CLIP) > 1:
        raise InputError(f"{what} has {CLIP} more than once")
    return template
