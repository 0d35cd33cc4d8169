"""How a question is worded, and how long its answer may be."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ..base.options import Options
from .questions import Question

YES_NO_TOKENS = 8
OPEN_TOKENS = 64
REASONING_TOKENS = 4096


@dataclass(frozen=True)
class Prompt:
    text: str
    max_new_tokens: int
    before: str = ""
    """Text that comes before the clip. `text` comes after it, and may then be empty."""
    options: int = 0
    """How many lettered options it offers, so that the probability of each is given."""

    def joined(self) -> "Prompt":
        """With all its text after the clip."""
        return replace(self, text="\n".join(filter(None, [self.before, self.text])), before="")

    def stated(self) -> dict[str, object]:
        """For keys and workers, which see a later setting only where it is set."""
        return {name: value for name, value in vars(self).items() if value or name == "text"}


@dataclass(frozen=True)
class Prompting:
    suffix: str = Options.suffix
    max_new_tokens: int | None = None
    qa_suffix: str = Options.qa_suffix
    template: str | None = None
    """The user's, for multiple-choice questions."""
    makers: Callable[[Question], Prompt] | None = None
    """How the benchmark's makers ask those."""

    def provenance(self) -> dict[str, object]:
        return {"suffix": self.suffix, "max_new_tokens": self.max_new_tokens}

    def prompt(self, question: str, *, yes_no: bool = False, suffix: str = "") -> Prompt:
        """`suffix` is for a question that is not Yes/No."""
        # Ini files and shells drop the leading space, and some question files already end in the suffix.
        suffix = (self.suffix if yes_no else suffix).strip()
        limit = self.max_new_tokens or (YES_NO_TOKENS if yes_no else OPEN_TOKENS)
        return Prompt(question if question.endswith(suffix) else f"{question} {suffix}", limit)
