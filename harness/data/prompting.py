"""How a question is worded, and how long its answer may be."""

from dataclasses import dataclass

from ..base.options import Options

YES_NO_TOKENS = 8
OPEN_TOKENS = 64
REASONING_TOKENS = 4096


@dataclass(frozen=True)
class Prompt:
    text: str
    max_new_tokens: int


@dataclass(frozen=True)
class Prompting:
    suffix: str = Options.suffix
    max_new_tokens: int | None = None
    qa_suffix: str = Options.qa_suffix

    def provenance(self) -> dict[str, object]:
        return {"suffix": self.suffix, "max_new_tokens": self.max_new_tokens}

    def prompt(self, question: str, *, yes_no: bool = False, suffix: str = "") -> Prompt:
        """`suffix` is for a question that is not Yes/No."""
        # Ini files and shells drop the leading space, and some question files already end in the suffix.
        suffix = (self.suffix if yes_no else suffix).strip()
        limit = self.max_new_tokens or (YES_NO_TOKENS if yes_no else OPEN_TOKENS)
        return Prompt(question if question.endswith(suffix) else f"{question} {suffix}", limit)
