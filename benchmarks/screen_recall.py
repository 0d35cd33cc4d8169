"""How many of the exact audit's top ten heads the screen keeps: `python benchmarks/screen_recall.py MODEL`."""

import sys

import numpy as np
import torch

from avconflict.harness.base.options import Options
from avconflict.harness.data.datasets import DEMO, load_dataset
from avconflict.harness.data.prompting import Prompting
from avconflict.harness.mechanism.audit import Sample, screen_scores
from avconflict.harness.mechanism.heads import DEFAULT_SCREEN
from avconflict.harness.mechanism.probes import Probe, ProbedClip
from avconflict.harness.mechanism.samples import balanced_sample, by_clip
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.checkpoints import find_checkpoint
from avconflict.models.loading import load_family
from avconflict.models.probes import heads
from avconflict.models.probes.subject import Subject

if __name__ == "__main__":
    torch.set_grad_enabled(False)
    demo, checkpoint = load_dataset(DEMO), find_checkpoint(sys.argv[1])
    sample = Sample(balanced_sample(demo.yes_no_rows(), Options.questions))
    clips = [
        ProbedClip(demo.clip_files(video), tuple(Prompting().prompt(q.text, yes_no=True).text for q in questions))
        for video, questions in by_clip(sample.questions).items()
    ]
    subject = Subject(load_family(checkpoint.base, "float32", ["cpu"]))
    subject.use(checkpoint.variant, Inputs())
    shape = heads.shape(subject, Probe(""))
    scope = {"layers": list(range(shape["layers"] // 2, shape["layers"])), "text_only": False}
    every = {"heads": [(layer, head) for layer in scope["layers"] for head in range(shape["heads"])], "seed": None}

    means = heads.means(subject, Probe("", tuple(clips), scope))
    estimates = np.concatenate([heads.screen(subject, Probe("", (clip,), scope, means)) for clip in clips])
    results = [heads.ablations(subject, Probe("", (clip,), scope | every, means)) for clip in clips]
    pushes = np.array(
        [[ablated[q][0] - gap for ablated in r["ablated"]] for r in results for q, (gap, _) in enumerate(r["clean"])]
    )

    kept = np.argsort(-screen_scores(sample, estimates).ravel())[:DEFAULT_SCREEN]
    top = np.argsort(-np.abs(sample.signs @ pushes))[:10]
    print(f"The screen's first {DEFAULT_SCREEN} heads hold {len({*kept} & {*top})} of the top 10 by logit Δ")
