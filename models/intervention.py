"""Steering and damping of the residual stream, at the positions after the media."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from avconflict.harness.base.errors import InputError
from avconflict.harness.model.interventions import Intervention

from .family import Family


def steer(states: Tensor, direction: Tensor, strength: float) -> Tensor:
    return states + strength * direction


def damp(states: Tensor, direction: Tensor, centre: Tensor, strength: float) -> Tensor:
    """Removes that share of each state's distance from the centre along the direction."""
    unit = normalize(direction, dim=0)
    return states - strength * ((states - centre) @ unit)[:, None] * unit


def change_at(intervention: Intervention, layer: int) -> Callable[..., Tensor]:
    index = intervention.layers.index(layer)
    direction, centre = torch.from_numpy(intervention.directions[index]), torch.from_numpy(intervention.centres[index])

    def change(states: Tensor, *_: Any) -> Tensor:
        if intervention.kind == "steer":  # Pushes add up along the residual stream, so each layer gives its share.
            return steer(states, direction.to(states), intervention.strength / len(intervention.layers))
        return damp(states, direction.to(states), centre.to(states), intervention.strength)

    return change


@contextmanager
def intervening(family: Family, intervention: Intervention | None) -> Iterator[None]:
    """For generation on packed rows."""

    def hook(
        change: Callable[..., Tensor], _: nn.Module, inputs: Any, options: dict[str, Any], output: Tensor
    ) -> Tensor:
        rows = torch.cat([clip.is_question for clip in options["clips"]])
        output[0, rows] = change(output[0, rows])
        return output

    with ExitStack() as hooks:
        if intervention:
            fits = intervention.directions.shape[1] == family.stack.config.hidden_size
            if not fits or intervention.layers[-1] >= len(family.layers):
                raise InputError("the intervention was fitted on a model of another size")
            for layer in intervention.layers:
                change = partial(hook, change_at(intervention, layer))
                hooks.enter_context(family.layers[layer].register_forward_hook(change, with_kwargs=True))
        yield
