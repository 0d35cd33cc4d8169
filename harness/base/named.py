"""What users name with its settings, as in `avcd:alpha=0.5,beta=0.2`: a task, a decoder or a perturbation."""

import itertools
import math
from functools import cached_property
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from . import registry
from .errors import InputError

MAX_SWEEP = 200


class Named(BaseModel):
    """A subclass's fields are its settings."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
    group: ClassVar[registry.Group]
    name: str = Field(exclude=True)

    @classmethod
    def sweep(cls, text: str) -> list[Self]:
        """Every combination of the values between slashes, as in `avcd:alpha=0.5/1/2.5,tau=0/0.6`."""
        name, _, pairs = text.partition(":")
        kind, what = registry.load(cls.group, name), f"{registry.noun(cls.group)} {name}"
        if not (isinstance(kind, type) and issubclass(kind, cls)):
            raise InputError(f"{what} must be a subclass of avconflict.{cls.__name__}")
        options: dict[str, list[str]] = {}
        for pair in filter(None, pairs.split(",")):
            key, _, values = (part.strip() for part in pair.partition("="))
            if key in options:
                raise InputError(f"{what} sets {key} twice")
            if key not in (known := kind.setting_names()):
                raise InputError(f"{what} has no setting {key!r}; it has {', '.join(known) or 'none'}")
            options[key] = [value.strip() for value in values.split("/")]
        if math.prod(map(len, options.values())) > MAX_SWEEP:
            raise InputError(f"{what}: a sweep may have at most {MAX_SWEEP} combinations")
        try:
            combinations = itertools.product(*options.values())
            return [kind(name=name, **dict(zip(options, values, strict=True))) for values in combinations]
        except ValidationError as error:
            first = error.errors()[0]
            cause = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
            given = "" if isinstance(first["input"], dict) else f", not {first['input']!r}"
            raise InputError(f"{what}: {' '.join([*map(str, first['loc']), cause])}{given}") from None

    @classmethod
    def parse(cls, text: str) -> Self:
        first, *others = cls.sweep(text)
        if others:
            raise InputError(f"{text}: give one value per setting here; sweeps run in the suites")
        return first

    @classmethod
    def setting_names(cls) -> list[str]:
        return [key for key in cls.model_fields if key != "name"]

    @cached_property
    def settings(self) -> dict[str, Any]:
        return self.model_dump()

    @property
    def provenance(self) -> dict[str, Any]:
        """JSON has no infinity."""
        settings = {
            key: str(value) if value in (math.inf, -math.inf) else value for key, value in self.settings.items()
        }
        return {"name": self.name} | settings | registry.origin(self.group, self.name)

    def changed_settings(self) -> dict[str, Any]:
        return dict(sorted(self.model_dump(exclude_defaults=True).items()))

    def __str__(self) -> str:
        """One spelling for each choice of settings, which names test cases and baselines."""
        changes = ",".join(
            f"{key}={str(value).removesuffix('.0') if isinstance(value, float) else value}"
            for key, value in self.changed_settings().items()
        )
        return f"{self.name}:{changes}" if changes else self.name
