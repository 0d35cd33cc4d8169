"""Fits the direction of a model's prior, and tries interventions along it."""

from typing import Any

import numpy as np
import torch

from avconflict.harness.mechanism.probes import Probe, decode_array, encode_array
from avconflict.harness.model.interventions import Intervention

from ..hooks import Site
from ..intervention import change_at
from .subject import Subject
from .trace import Edit


def fit(subject: Subject, probe: Probe) -> dict[str, str]:
    """Per layer: the mean residual at the answer's position, and how the half of the answers that lean most to Yes
    differ from the other half. Halves, so that even a model that always says Yes has a direction."""
    layers = probe.settings["layers"]
    states, gaps = [], []
    for clip in probe.clips:
        sites: list[Site] = [("output", layer) for layer in layers]
        trace = subject.trace(clip.files, clip.prompts, sites, lambda own, residual: residual[own.answer_rows])
        by_layer = [trace.states[site].float().cpu() for site in sites]
        states.append(torch.stack(by_layer, 1))
        gaps += [gap for gap, _ in subject.readout.read(trace.logits)]
        del trace  # Or two clips' activations would be held at once.
    ranked = torch.cat(states)[np.argsort(gaps, kind="stable")].numpy()
    half = len(ranked) // 2
    directions = ranked[half:].mean(0) - ranked[:half].mean(0)
    return {"centres": encode_array(ranked.mean(0)), "directions": encode_array(directions)}


def sweep(subject: Subject, probe: Probe) -> dict[str, Any]:
    """Each question's gap and reading: clean, and under each intervention."""
    (clip,), layers = probe.clips, probe.settings["layers"]
    arrays = {name: decode_array(text) for name, text in probe.given.items()}
    interventions = [
        Intervention(kind, strength, layers, arrays["centres"], arrays[direction])
        for kind, strength, direction in probe.settings["trials"]
    ]
    edits = [
        Edit({("output", layer): change_at(intervention, layer) for layer in layers}, text_only=True)
        for intervention in interventions
    ]
    trace = subject.trace(clip.files, clip.prompts, [("input", layers[0])])
    return {"clean": subject.readout.read(trace.logits), "trials": list(map(subject.readout.read, trace.replay(edits)))}
