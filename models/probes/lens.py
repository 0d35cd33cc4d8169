"""The logit lens, and the survival of sound and picture through the layers."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from avconflict.harness.mechanism.probes import Probe, ProbedClip

from ..family import Family
from ..hooks import Site
from ..projector_family import ProjectorFamily
from ..tokens import Modality
from .readout import as_list
from .subject import Subject
from .trace import Trace

# Each takes layers times the vocabulary in logits.
QUESTIONS_AT_ONCE = 8
SENSES = (Modality.VIDEO, Modality.AUDIO)


def lens_trace(subject: Subject, clip: ProbedClip) -> Trace:
    sites: list[Site] = [("output", layer) for layer in range(len(subject.family.layers))]
    return subject.trace(clip.files, clip.prompts, sites, _answers_and_means)


def _answers_and_means(trace: Trace, residual: Tensor) -> Tensor:
    """In float32: a row for each question, and then the mean of each of SENSES."""
    means = [residual[_rows_of(trace, sense)].float().mean(0, keepdim=True) for sense in SENSES]
    return torch.cat([residual[trace.answer_rows].float(), *means])


def _rows_of(trace: Trace, sense: Modality) -> Tensor:
    return (trace.prefix.modality == sense).nonzero()[:, 0]


def lens_logits(trace: Trace, questions: slice = slice(None)) -> Tensor:
    """[questions, layers, vocabulary]: each layer's residual at the answer's position, normed and unembedded."""
    family = trace.family
    answers = (trace.states["output", layer][: -len(SENSES)] for layer in range(len(family.layers)))
    states = [rows[questions].to(trace.logits.device, trace.tokens.embeds.dtype) for rows in answers]
    return family.logits(family.stack.get_submodule("norm")(torch.stack(states, dim=1)))


def survival(trace: Trace) -> dict[str, list[float]] | None:
    """Per layer, the cosine between the mean video and audio states: raw, and less the mean time embedding."""
    modality = trace.prefix.modality
    if Modality.AUDIO not in modality or Modality.VIDEO not in modality:
        return None
    raw, corrected = [], []
    for row, sense in enumerate(SENSES, -len(SENSES)):
        layers = range(len(trace.family.layers))
        raw.append(torch.stack([trace.states["output", layer][row].cpu() for layer in layers]))
        corrected.append(raw[-1] - _mean_time_embedding(trace.family, modality, _rows_of(trace, sense)))
    kinds = {"raw": raw, "corrected": corrected}
    return {kind: as_list(cosine_similarity(video, audio)) for kind, (video, audio) in kinds.items()}


def _mean_time_embedding(family: Family, modality: Tensor, rows: Tensor) -> Tensor | float:
    if not isinstance(family, ProjectorFamily) or family.connector.time_embedding is None:
        return 0.0
    is_video = modality == Modality.VIDEO
    steps = (is_video & ~is_video.roll(1)).cumsum(0) - 1  # Each step opens with its video tokens.
    return family.connector.time_embedding.float().cpu()[steps[rows]].mean(0)


def run(subject: Subject, probe: Probe) -> dict[str, Any]:
    (clip,), readout = probe.clips, subject.readout
    trace = lens_trace(subject, clip)
    questions = []
    starts = range(0, len(clip.prompts), QUESTIONS_AT_ONCE)
    lenses = (logits for start in starts for logits in lens_logits(trace, slice(start, start + QUESTIONS_AT_ONCE)))
    for logits, (_, reading) in zip(lenses, readout.read(trace.logits), strict=True):
        chances, tops = logits.softmax(-1), logits.argmax(-1).tolist()
        questions.append(
            {
                "reading": reading,
                "top": tops,
                "top_text": [readout.text(token) for token in tops],
                "p_answer": as_list(chances[:, tops[-1]]),
                "p_yes": as_list(chances[:, readout.yes_ids].sum(-1)),
                "p_no": as_list(chances[:, readout.no_ids].sum(-1)),
                "gap": as_list(readout.gap(logits)),
            }
        )
    return {"questions": questions, "survival": survival(trace), "is_mixed": Modality.MIXED in trace.prefix.modality}
