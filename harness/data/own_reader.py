"""A user's own reader of final answers: a function from a model's text to its final answer, or None."""

import sys
from collections.abc import Callable
from pkgutil import resolve_name

from ..base.errors import InputError
from ..base.options import Options


def own_reader(options: Options) -> Callable[[str], str] | None:
    """It gives an empty text where there is no final answer."""
    if not options.answer_reader:
        return None
    what = f"--av-answer-reader {options.answer_reader}"
    if (folder := str(options.folder("answer_reader"))) not in sys.path:
        sys.path.insert(0, folder)
    try:
        function = resolve_name(options.answer_reader)
    except (Exception, SystemExit) as error:
        raise InputError(f"{what}: could not be loaded: {type(error).__name__}: {error}") from None
    if not callable(function):
        raise InputError(f"{what}: expected MODULE:FUNCTION, as in my_reader:read")

    def read(text: str) -> str:
        try:
            final = function(text)
        except (Exception, SystemExit) as error:
            raise InputError(f"{what}: {type(error).__name__}: {error}, on the answer {text[:60]!r}") from None
        if not isinstance(final, str | None):
            raise InputError(f"{what}: must return text or None, but gave {type(final).__name__} for {text[:60]!r}")
        return (final or "").strip()

    return read
