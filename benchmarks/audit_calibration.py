"""How often the head audit reports a head when there is none: `python benchmarks/audit_calibration.py [TRIALS]`.

In each trial, ablating a head does no more than a random ablation of the same size does. Heads differ widely in how
much they disturb the logits, the disturbances have heavy tails, and a clip's questions move together.
"""

import sys

import numpy as np

from avconflict.harness.data.questions import Question
from avconflict.harness.mechanism.audit import NONE, HeadEffect, Readings, Sample, q_values

HEADS, QUESTIONS, CLIPS = 392, 100, 70


def null_trial(seed: int, heads: int = HEADS) -> tuple[bool, bool]:
    """Whether the calibrated audit, and the paper's rule, report any head."""
    random = np.random.default_rng(seed)
    clips = random.integers(CLIPS, size=QUESTIONS)
    sample = Sample(
        [Question(str(n), str(clip), "", "", "Yes" if n % 2 else "No", "conflict") for n, clip in enumerate(clips)]
    )
    gaps = random.normal(sample.signs, 3)

    def readings(size: float) -> Readings:
        moved = gaps + size * (random.standard_t(3, CLIPS)[clips] + random.standard_t(3, QUESTIONS))
        return [(gap, "Yes" if gap > 0 else "No") for gap in moved.tolist()]

    clean = readings(0)
    effects = [HeadEffect(sample, clean, readings(size), readings(size)) for size in random.lognormal(-2, 1.5, heads)]
    calibrated = any(effect.label(q) != NONE for effect, q in zip(effects, q_values(effects, heads), strict=True))
    return calibrated, any(effect.paper_label != NONE for effect in effects)


if __name__ == "__main__":
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    calibrated, paper = np.sum([null_trial(seed) for seed in range(trials)], axis=0)
    print(f"Trials that report any of {HEADS} heads: calibrated {calibrated}, the paper's rule {paper}, of {trials}")
