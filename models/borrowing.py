"""Leaves a user's process and modules as they were found. Nothing here copies a tensor of the model."""

import copy
import gc
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn


@contextmanager
def borrowed_process() -> Iterator[None]:
    """Without gradients or autocast, whatever the caller is in. Its random streams go on as if nothing had drawn."""
    gpus = {"cuda": torch.cuda.device_count() * torch.cuda.is_initialized(), "mps": torch.mps.device_count()}
    with ExitStack() as undo:
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        undo.callback(torch.backends.cuda.enable_cudnn_sdp, torch.backends.cuda.cudnn_sdp_enabled())
        for kind in filter(gpus.get, gpus):
            undo.enter_context(torch.random.fork_rng(range(gpus[kind]), device_type=kind))
        for kind in filter(torch.is_autocast_enabled, ["cpu", *gpus]):
            # Autocast would keep weights that it cast without gradients, and use them in the caller's next step.
            undo.enter_context(torch.autocast(kind, enabled=False))
        # Not inference mode: a tensor that a hook or a module keeps from it would fail a later backward pass.
        with torch.inference_mode(False), torch.no_grad():
            yield


def every_module() -> list[nn.Module]:
    """An object's networks may be anywhere: in an attribute, a closure or a notebook's globals."""
    return [held for held in gc.get_objects() if issubclass(type(held), nn.Module) and "training" in vars(held)]


@contextmanager
def evaluating(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Sets the flags alone: some modules' own `train` rewrites their weights or swaps their kernels."""
    modes = [(module, module.training) for module in modules]
    try:
        for module, _ in modes:
            module.training = False
        yield
    finally:
        for module, mode in modes:
            module.training = mode


@contextmanager
def attributes_restored(owners: Iterable[object]) -> Iterator[None]:
    """Also the dicts among them, which hold a module's hooks, buffers and children. In place, as handles need."""
    attributes = [vars(owner) for owner in owners]
    nested = [value for held in attributes for value in held.values() if isinstance(value, dict)]
    found: list[tuple[dict[Any, Any], dict[Any, Any]]] = [(held, copy.copy(held)) for held in attributes + nested]
    try:
        yield
    finally:
        for held, before in found:
            for added in held.keys() - before.keys():
                del held[added]
            held.update(before)
