"""Training from the second epoch against a plain loop: `python benchmarks/training_steps.py`."""

import time
from collections.abc import Sequence
from unittest.mock import patch

import torch
from measure import scratch_clips, timed
from torch import Tensor

from avconflict.harness.media.clip import Clip
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.checkpoints import find_checkpoint
from avconflict.harness.model.variants import Fusion
from avconflict.models.loading import load_family
from avconflict.models.projector_family import ProjectorFamily
from avconflict.training import stages, trainable
from avconflict.training.loop import Trainer
from avconflict.training.loss import answer_ids, question_ids, summed_loss
from avconflict.training.schedule import Draw

STEPS = 6


def plain_logits(family: ProjectorFamily, draws: Sequence[Draw], *_: object) -> list[tuple[Tensor, Tensor]]:
    """Decodes, encodes and runs each question separately, with the stock attention."""
    answers = []
    with patch.object(family.stack.config, "_attn_implementation_internal", "sdpa"):
        for sample, _ in draws:
            for exchange in sample.exchanges:
                with torch.no_grad():
                    senses = family.senses(Clip(sample.picture.path), Inputs(), None)
                    features = {name: sense.encode(sense.read()) for name, sense in senses.items()}
                answer = answer_ids(family, exchange)
                ids = question_ids(family, exchange) + answer[:-1]
                embeds = torch.cat([family.prefix(features, Inputs()).embeds, family.text(ids, range(len(ids))).embeds])
                logits = family.model(inputs_embeds=embeds[None], logits_to_keep=len(answer), use_cache=False).logits
                answers.append((logits[0], torch.tensor(answer)))
    return answers


def plain_step(family: ProjectorFamily, batch: Sequence[Draw], optimizer: torch.optim.Optimizer) -> float:
    total, count = 0.0, sum(len(sample.exchanges) for sample, _ in batch)
    for draw in batch:
        loss = summed_loss(plain_logits(family, [draw])) / count
        loss.backward()
        total += loss.item()
    optimizer.step()
    optimizer.zero_grad()
    return total


class TimedTrainer(Trainer):
    def step(self, step: int) -> float:
        start = time.perf_counter()
        loss = super().step(step)
        history.append((time.perf_counter() - start, loss, self))
        return loss


history: list[tuple[float, float, Trainer]] = []

if __name__ == "__main__":
    with scratch_clips(12) as (folder, _):
        stages.Trainer = TimedTrainer
        stages.train(
            stages.Stage("actc", folder / "questions.json", folder / "out", settings={"steps": STEPS}, cache=folder)
        )
        trainer = history[0][2]

        plain = load_family(find_checkpoint("mini").base, "float32", ["cpu"], stock_kernels=True)
        trainable.start_connector(plain, Fusion())
        trainable.start_adapter(plain, trainer.recipe, None, folder / "plain")
        weights = [
            weight for weight in (*plain.model.parameters(), *plain.connector.parameters()) if weight.requires_grad
        ]
        optimizer = torch.optim.AdamW(weights, 1e-5)
        slow = [timed(lambda s=step: plain_step(plain, trainer.schedule.batch(s), optimizer)) for step in (0, 3, 4, 5)]

    assert abs(slow[0][1] - history[0][1]) < 1e-4, "the first losses differ"
    theirs, ours = sum(seconds for seconds, _ in slow[1:]) / 3, sum(seconds for seconds, *_ in history[3:]) / 3
    print(f"Seconds per step of the second epoch: plain loop {theirs:.2f}, ours {ours:.2f}: {theirs / ours:.2f}x")
