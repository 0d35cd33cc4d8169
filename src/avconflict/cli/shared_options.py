"""Gives a command some of the options that the pytest plugin has."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import typer

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.options import DECLARED, read_options, user_path

Command = Callable[..., None]


def with_options(*names: str, **help_texts: str) -> Callable[[Command], Command]:
    """The command's first parameter gets them as Options. `help_texts` are for those that mean something else there."""

    def parameter(name: str) -> inspect.Parameter:
        option = DECLARED[name]
        metavar, text = option.metadata["metavar"], help_texts.get(name, option.metadata["help"])
        flag = typer.Option(None, f"--{name}".replace("_", "-"), metavar=metavar or None, help=text, show_default=False)
        kind = list[str] if option.default == () else str if metavar else bool
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=flag, annotation=kind | None)

    def decorate(command: Command) -> Command:
        shared = [*names, *help_texts]

        @wraps(command)
        def run(**given: Any) -> None:
            command(read_options({name: given.pop(name) for name in shared}, "--"), **given)

        _, *own = inspect.signature(command).parameters.values()
        parameters = [*own, *map(parameter, shared)]
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {one.name: one.annotation for one in parameters}
        return run

    return decorate


def withdrawing(command: Command) -> Command:
    """Removes an earlier run's outputs before the options are checked, since a bad one stops the command too."""

    @wraps(command)
    def run(**given: Any) -> None:
        from avconflict.harness.report.outputs import Outputs

        typed = {form: user_path(given[form]) for form in ("html", "markdown", "json") if given.get(form)}
        Outputs(**typed).withdraw()
        command(**given)

    return run


def in_own_flags(text: str) -> str:
    """Advice names options as pytest has them."""
    return text.replace("--av-", "--")


@contextmanager
def errors_in_own_flags() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(in_own_flags(str(error))) from None


def path_option(metavar: str, text: str) -> Any:
    """A shell leaves the `~` of `--out=~/run` as it is."""
    return typer.Option(metavar=metavar, help=text, parser=user_path)
