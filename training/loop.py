"""The optimization loop, the same for every stage and family."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast, gather_object
from peft.helpers import disable_input_dtype_casting
from torch import Tensor

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.progress import progress_bar
from avconflict.harness.model.variants import TrainingRecord

from .kept import Keeper
from .loss import Objective
from .plan import Plan
from .resuming import load_state, save_state, saved_step
from .subject import Subject
from .trainable import Trained
from .validation import validate

WARMUP_SHARE = 0.05
MAX_GRADIENT_NORM = 1.0

Shared = TypeVar("Shared")


def learning_rate_factor(step: int, steps: int) -> float:
    """A linear warm-up, then half a cosine."""
    return min(1, (step + 1) / (WARMUP_SHARE * steps)) * (1 + math.cos(math.pi * step / steps)) / 2


@dataclass
class Trainer:
    subject: Subject
    trained: Trained
    objective: Objective
    plan: Plan
    record: TrainingRecord
    accelerator: Accelerator

    def __post_init__(self) -> None:
        self.recipe, self.schedule, self._out = self.plan.recipe, self.plan.schedule, self.plan.stage.out
        self._keeper = Keeper(self._out, self.trained.save)
        groups = [*self.trained.lora.values(), *self.trained.time_embeddings], self.trained.projectors
        self._weights, self._parameters = self.trained.weights, [weight for group in groups for weight in group]
        self._rates = self.recipe.learning_rate, self.recipe.projector_learning_rate
        self._optimizer = torch.optim.AdamW([{"params": group} for group in groups], weight_decay=0, fused=True)
        # Zero and never None, so that a projector which a step leaves idle is updated alike in one process or many.
        for weight in self._parameters:
            weight.grad = torch.zeros_like(weight)

    def fit(self, identity: str) -> TrainingRecord:
        """Resumes if the output folder holds a state. Returns the record of the last step."""
        steps, done = self.schedule.steps, saved_step(self._out, identity)
        if len(set(gather_object([done]))) > 1:
            raise InputError(f"{self._out}: not every process sees the saved state; put --out on a shared disk")
        if done:
            load_state(self._out, self._weights, self._optimizer)
        # Each process made its own start, and on GPUs those need not agree to the last bit.
        broadcast([weight.data for weight in self._weights.values()])

        # A run may have been stopped between saving its state and keeping that step's checkpoint.
        record = self._keep(done) if done else self.record
        with progress_bar("Training", steps - done if self.accelerator.is_main_process else 0) as advance:
            for step in range(done + 1, steps + 1):
                try:
                    self.accelerator.log({"loss": self.step(step - 1)}, step)
                except torch.OutOfMemoryError:
                    advice = "take fewer frames, lower --micro-batch-size, or use --gradient-checkpointing"
                    raise InputError(f"out of memory; {advice}") from None
                if step % self.recipe.save_every == 0 or step == steps:
                    if self.accelerator.is_main_process:
                        save_state(self._out, identity, step, self._weights, self._optimizer)
                    record = self._keep(step)
                advance(1)
        return record

    def step(self, step: int) -> float:
        """One update on the whole batch, however it is divided. Returns the mean loss per answer."""
        batch = self.schedule.batch(step)
        answers = sum(len(sample.exchanges) for sample in batch)
        mine, size = self._my_share(batch), self.recipe.micro_batch_size
        total = torch.zeros((), device=self.accelerator.device)
        # Checkpointed layers run again during the backward pass, and need the same attention then.
        # peft would copy each input to float32, for autocast to copy it back.
        with self.subject.family.packed_attention(), disable_input_dtype_casting(self.subject.family.stack):
            for start in range(0, len(mine), size):
                with self.accelerator.autocast():
                    loss = self.objective.summed(self.subject, mine[start : start + size]) / answers
                loss.backward()
                total += loss.detach()
        if self.accelerator.num_processes > 1:
            self._sum_gradients()
        mean_loss = float(self.accelerator.reduce(total, "sum"))
        if not math.isfinite(mean_loss):
            raise InputError(f"the loss is not finite at step {step + 1}; lower the learning rate")

        torch.nn.utils.clip_grad_norm_(self._parameters, MAX_GRADIENT_NORM)
        for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * learning_rate_factor(step, self.schedule.steps)
        self._optimizer.step()
        self._optimizer.zero_grad(set_to_none=False)
        return mean_loss

    def _keep(self, step: int) -> TrainingRecord:
        with self.accelerator.autocast():
            metrics = validate(self.subject, self._my_share(self.plan.cases))
        self.accelerator.log({f"validation/{name}": value for name, value in metrics.items()}, step)
        record = self.record.model_copy(update={"validation": metrics})
        if self.accelerator.is_main_process:
            self._keeper.keep(step, record)
        return record

    def _my_share(self, items: Sequence[Shared]) -> Sequence[Shared]:
        return items[self.accelerator.process_index :: self.accelerator.num_processes]

    def _sum_gradients(self) -> None:
        """Once a step and only for the few trained weights; a process with no clips adds zeros."""
        gradients = [weight.grad for weight in self._parameters if weight.grad is not None]
        flat: Tensor = self.accelerator.reduce(torch.cat([gradient.flatten() for gradient in gradients]), "sum")
        for gradient, summed in zip(gradients, flat.split([own.numel() for own in gradients]), strict=True):
            gradient.copy_(summed.view_as(gradient))
