"""Runs one stage or remedy, from a question file to an output folder."""

from collections.abc import Callable
from pathlib import Path

import torch
from accelerate import Accelerator

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.writing import check_writable
from avconflict.harness.compute.cache import open_features
from avconflict.harness.compute.devices import choose_dtype, default_dtype, place_replicas
from avconflict.harness.model.training_runs import checkpoints_in
from avconflict.harness.model.variants import ADAPTER_CONFIG_FILE, TrainingRecord
from avconflict.models.loading import load_family

from . import summary, trainable
from .alignment import align_projectors
from .counterfactuals import RATES
from .features import Features
from .loop import Trainer
from .loss import Likelihood, Objective, Preference
from .plan import Plan, Stage, make_plan
from .resuming import STATE_FILE, identity_of, saved_step
from .subject import Subject

LOGS = "logs"


def train(stage: Stage, say: Callable[[str], None] = lambda line: None) -> TrainingRecord:
    """Only the first process calls `say`."""
    _refuse_to_overwrite(stage.out)
    on_gpu = torch.cuda.is_available()
    dtype = choose_dtype(stage.options.dtype, default_dtype(place_replicas(None if on_gpu else "cpu")))
    if dtype == "float16":
        raise InputError("training runs in float32 or bfloat16; float16 gradients underflow")
    plan = make_plan(stage)
    start, recipe, record = plan.start, plan.recipe, plan.record(dtype)
    identity = identity_of(record)
    resumed_at = saved_step(stage.out, identity)

    precision = "no" if dtype == "float32" else "bf16"
    accelerator = Accelerator(cpu=not on_gpu, mixed_precision=precision, log_with="tensorboard", project_dir=stage.out)
    if accelerator.is_main_process:
        say(summary.opening(plan, resumed_at))
    family = load_family(start.base, dtype, [str(accelerator.device)])
    family.use(start.variant)
    torch.manual_seed(recipe.seed)
    trained = trainable.start(family, plan)
    subject = Subject(family, _stored_features(trained, plan, accelerator), plan.inputs)
    if trained.projectors and plan.training[0].picture_class and not start.variant and not resumed_at:
        align_projectors(subject, plan.training, recipe.align_steps, recipe.seed)
    accelerator.init_trackers(LOGS, init_kwargs={"tensorboard": {"purge_step": resumed_at + 1}})
    record = Trainer(subject, trained, _objective(plan), plan, record, accelerator).fit(identity)

    if accelerator.is_main_process:
        trained.save(record, stage.out)
        (stage.out / STATE_FILE).unlink()
        say(summary.closing(plan))
    accelerator.end_training()
    return record


def _stored_features(trained: trainable.Trained, plan: Plan, accelerator: Accelerator) -> Features:
    # A new connector may lay out time anew. Otherwise the towers are those of the variant that training starts from.
    variant = plan.stage.out if trained.connector else plan.start.variant
    features = Features(trained.family, variant, plan.inputs, open_features(plan.stage.options.cache))
    emptied = [sense for sense, rate in RATES.items() if getattr(plan.recipe, rate)]
    features.store([*plan.training, *plan.held_out], emptied, accelerator)
    return features


def _objective(plan: Plan) -> Objective:
    if plan.stage.name != "dpo":
        return Likelihood()
    return Preference(plan.recipe.dpo_beta, plan.recipe.dpo_likelihood_weight, plan.stage.out, plan.start.variant)


def _refuse_to_overwrite(out: Path) -> None:
    if (out / ADAPTER_CONFIG_FILE).exists() or (out / "config.json").exists():
        raise InputError(f"{out}: already holds a finished model; choose another --out")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: --out must be a folder")
    if checkpoints_in(out) and not (out / STATE_FILE).exists():
        raise InputError(f"{out}: holds another run's checkpoints; choose another --out")
    check_writable(out / STATE_FILE)
