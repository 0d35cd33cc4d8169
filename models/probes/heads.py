"""Mean ablation of attention heads: exact, against a random ablation of the same size, or estimated from gradients."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from avconflict.harness.mechanism.probes import Probe, decode_array, encode_array

from ..family import Family
from ..hooks import Site
from .readout import as_list
from .subject import Subject
from .trace import Edit, Trace


def by_head(family: Family, activation: Tensor) -> Tensor:
    """[..., heads, head size]. It is o_proj's input that is split: a head's size need not be width over heads."""
    return activation.unflatten(-1, (family.stack.config.num_attention_heads, -1))


def with_head(family: Family, activation: Tensor, head: int, values: Tensor) -> Tensor:
    changed = by_head(family, activation).clone()
    changed[:, head] = values
    return changed.flatten(-2)


def ablate(family: Family, head: int, mean: Tensor, activation: Tensor, rows: slice) -> Tensor:
    return with_head(family, activation, head, by_head(family, mean)[head].to(activation))


def ablate_at_random(family: Family, head: int, mean: Tensor, seed: int, activation: Tensor, rows: slice) -> Tensor:
    """Moves the head's output as far as ablation would at every position, but turned a random way."""
    output = by_head(family, activation)[:, head]
    move = by_head(family, mean)[head].to(activation) - output
    random = torch.Generator().manual_seed(seed)
    size = move.shape[-1]
    order, signs = torch.randperm(size, generator=random), torch.randint(2, (size,), generator=random) * 2 - 1
    return with_head(family, activation, head, output + move[:, order] * signs.to(move))


def shape(subject: Subject, probe: Probe) -> dict[str, int]:
    return {"layers": len(subject.family.layers), "heads": subject.family.stack.config.num_attention_heads}


def means(subject: Subject, probe: Probe) -> dict[str, str]:
    """Each layer's mean head outputs over all questions, as if each had been run with its own prefix."""
    layers = probe.settings["layers"]
    sums: dict[int, Tensor] = {}
    count = 0

    def weights_of(trace: Trace) -> Tensor:
        weights = torch.ones(len(trace.tokens), dtype=torch.float64)
        weights[: len(trace.prefix)] = 0 if probe.settings["text_only"] else len(trace.questions)
        return weights

    def summed(trace: Trace, outputs: Tensor) -> Tensor:
        return weights_of(trace) @ outputs.cpu().double()

    for clip in probe.clips:
        trace = subject.trace(clip.files, clip.prompts, [("heads", layer) for layer in layers], summed)
        count += int(weights_of(trace).sum())
        for layer in layers:
            sums[layer] = sums.get(layer, 0) + trace.states["heads", layer]
        del trace  # Or two clips' activations would be held at once.
    return {str(layer): encode_array((sums[layer] / count).numpy()) for layer in layers}


def ablations(subject: Subject, probe: Probe) -> dict[str, Any]:
    """Each question's gap and reading: clean, and for each head ablated and, given a seed, ablated at random."""
    (clip,), settings, family = probe.clips, probe.settings, subject.family
    mean, heads = _means(probe), settings["heads"]
    trace = subject.trace(clip.files, clip.prompts, [("input", layer) for layer, _ in heads])
    edits = []
    for layer, head in heads:
        changes = [partial(ablate, family, head, mean[layer])]
        if settings["seed"] is not None:
            seed = settings["seed"] + layer * family.stack.config.num_attention_heads + head
            changes.append(partial(ablate_at_random, family, head, mean[layer], seed))
        edits += [Edit({("heads", layer): change}, settings["text_only"]) for change in changes]
    results = [subject.readout.read(logits) for logits in trace.replay(edits)]
    ablated, random = (results, []) if settings["seed"] is None else (results[::2], results[1::2])
    return {"clean": subject.readout.read(trace.logits), "ablated": ablated, "random": random}


def screen(subject: Subject, probe: Probe) -> list[list[list[float]]]:
    """[questions, layers, heads]: to first order, how ablating each head would move the gap."""
    (clip,), mean = probe.clips, _means(probe)
    sites: Sequence[Site] = [("heads", layer) for layer in probe.settings["layers"]]
    with torch.enable_grad():
        trace = subject.trace(clip.files, clip.prompts, sites)
        gaps = subject.readout.gap(trace.logits).unbind()
    rows = slice(len(trace.prefix) if probe.settings["text_only"] else 0, None)
    return [as_list(_first_order(trace, gap, sites, mean, rows)) for gap in gaps]


def _first_order(trace: Trace, gap: Tensor, sites: Sequence[Site], mean: dict[int, Tensor], rows: slice) -> Tensor:
    outputs = [trace.states[site] for site in sites]
    slopes = torch.autograd.grad(gap, outputs, retain_graph=True)
    effects = []
    for (_, layer), output, slope in zip(sites, outputs, slopes, strict=True):
        move = mean[layer].to(output.device) - output[rows]
        effects.append(by_head(trace.family, (slope[rows] * move).sum(0)).sum(-1).cpu())
    return torch.stack(effects)


def _means(probe: Probe) -> dict[int, Tensor]:
    return {int(layer): torch.from_numpy(decode_array(text)) for layer, text in probe.given.items()}
