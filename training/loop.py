"""The optimization loop, the same for every stage and family, and the state that it resumes from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast, gather_object
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.progress import progress_bar
from avconflict.models.projector_family import ProjectorFamily
from avconflict.models.tensors import write_tensors

from .alignment import align_projectors
from .examples import TrainingClip
from .features import Features
from .loss import answer_logits, summed_loss, validate
from .recipe import Recipe
from .schedule import Schedule

STATE_FILE = "unfinished.state"
WARMUP_SHARE = 0.05
MAX_GRADIENT_NORM = 1.0

Shared = TypeVar("Shared")


def learning_rate_factor(step: int, steps: int) -> float:
    """A linear warm-up, then half a cosine."""
    return min(1, (step + 1) / (WARMUP_SHARE * steps)) * (1 + math.cos(math.pi * step / steps)) / 2


def saved_step(folder: Path, identity: str) -> int:
    """The number of steps done, or 0 if there is no state. `identity` covers all that the weights depend on."""
    path = folder / STATE_FILE
    if not path.exists():
        return 0
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    if metadata["identity"] != identity:
        raise InputError(f"{folder}: holds an unfinished run with other data or settings; use those, or another --out")
    return int(metadata["step"])


@dataclass
class Trainer:
    """Trains the family's connector, and whichever of its other weights require gradients."""

    family: ProjectorFamily
    recipe: Recipe
    schedule: Schedule
    features: Features
    accelerator: Accelerator

    def __post_init__(self) -> None:
        lora = {name: weight for name, weight in self.family.model.named_parameters() if weight.requires_grad}
        connector = self.family.connector
        time = [] if connector.time_embedding is None else [connector.time_embedding]
        projectors = [weight for name, weight in connector.named_parameters() if name != "time_embedding"]
        self._weights = lora | dict(connector.state_dict())
        self._parameters = [*lora.values(), *time, *projectors]
        self._rates = self.recipe.learning_rate, self.recipe.projector_learning_rate
        groups = [{"params": [*lora.values(), *time]}, {"params": projectors}]
        self._optimizer = torch.optim.AdamW(groups, weight_decay=0, fused=True)

    def fit(
        self, folder: Path, identity: str, align_on: Sequence[TrainingClip], validate_on: Sequence[TrainingClip]
    ) -> dict[str, float]:
        """Resumes from `folder` if it holds a state. Returns the last validation metrics."""
        steps, done = self.schedule.steps, saved_step(folder, identity)
        if len(set(gather_object([done]))) > 1:
            raise InputError(f"{folder}: not every process sees the saved state; put --out on a shared disk")
        if done:
            self._load_state(folder)
        elif align_on and self.recipe.align_steps:
            align_projectors(self.family, align_on, self.features, self.recipe.align_steps, self.recipe.seed)

        # Each process made its own start, and on GPUs those need not agree to the last bit.
        broadcast([weight.data for weight in self._weights.values()])

        metrics: dict[str, float] = {}
        with progress_bar("Training", steps - done if self.accelerator.is_main_process else 0) as advance:
            for step in range(done + 1, steps + 1):
                try:
                    self.accelerator.log({"loss": self.step(step - 1)}, step)
                except torch.OutOfMemoryError:
                    raise InputError(
                        "out of memory; lower --micro-batch-size, or use --gradient-checkpointing"
                    ) from None
                if step % self.recipe.save_every == 0 or step == steps:
                    with self.accelerator.autocast():
                        metrics = validate(self.family, self._my_share(validate_on), self.features)
                    self.accelerator.log({f"validation/{name}": value for name, value in metrics.items()}, step)
                    if self.accelerator.is_main_process and step < steps:
                        self._save_state(folder, identity, step)
                advance(1)
        return metrics

    def step(self, step: int) -> float:
        """One update on the whole batch, however it is divided. Returns the mean loss per answer."""
        batch = self.schedule.batch(step)
        answers = sum(len(sample.exchanges) for sample, _ in batch)
        mine, size = self._my_share(batch), self.recipe.micro_batch_size
        total = torch.zeros((), device=self.accelerator.device)
        # Checkpointed layers run again during the backward pass, and need the same attention then.
        with self.family.packed_attention():
            for start in range(0, len(mine), size):
                with self.accelerator.autocast():
                    loss = summed_loss(answer_logits(self.family, mine[start : start + size], self.features)) / answers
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
        self._optimizer.zero_grad()
        return mean_loss

    def _save_state(self, folder: Path, identity: str, step: int) -> None:
        """As one file that is replaced whole."""
        tensors = {f"weights/{name}": tensor for name, tensor in self._weights.items()}
        for index, moments in self._optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in moments.items()}
        write_tensors(folder / STATE_FILE, tensors, {"identity": identity, "step": str(step)})

    @torch.no_grad()
    def _load_state(self, folder: Path) -> None:
        moments: dict[int, dict[str, Tensor]] = {}
        for key, tensor in load_file(folder / STATE_FILE).items():
            kind, _, name = key.partition("/")
            if kind == "weights":
                self._weights[name].copy_(tensor)
            else:
                index, _, moment = name.partition("/")
                moments.setdefault(int(index), {})[moment] = tensor.clone()
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})

    def _my_share(self, items: Sequence[Shared]) -> Sequence[Shared]:
        return items[self.accelerator.process_index :: self.accelerator.num_processes]

    def _sum_gradients(self) -> None:
        """Once a step and only for the few trained weights; a process with no clips adds zeros."""
        gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in self._parameters]
        flat: Tensor = self.accelerator.reduce(torch.cat([gradient.flatten() for gradient in gradients]), "sum")
        for weight, gradient in zip(self._parameters, flat.split([g.numel() for g in gradients]), strict=True):
            weight.grad = gradient.view_as(weight)
