"""What is printed after a run, and by `avconflict report`."""

import shutil
import textwrap
from collections.abc import Iterable

from ..base.text import escaped
from ..model.jobs import Work
from .content import Section


def section_summary(section: Section) -> str:
    """The verdicts come last, where a terminal leaves them in view."""
    verdicts = "\n".join(str(own) for own in section.verdicts if own.status != "not gated")
    blocks = [*map(str, [*section.tables, *section.published]), _bullets(section.findings), verdicts]
    return "\n\n".join(filter(None, blocks))


def work_line(work: Work) -> str:
    return (
        f"{work.answered:,} answered and {work.cached:,} from the store; {work.clips_encoded:,} clips encoded, "
        f"{work.tokens_prefilled:,} tokens prefilled, model loads: {work.model_loads}"
    )


def _bullets(lines: Iterable[str]) -> str:
    width = max(shutil.get_terminal_size((120, 24)).columns, 80)
    wrapper = textwrap.TextWrapper(width, initial_indent="* ", subsequent_indent="  ", break_on_hyphens=False)
    return "\n".join(wrapper.fill(escaped(line)) for line in lines)
