"""All that is settled, or refused, before a model is loaded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from avconflict.harness.base import registry
from avconflict.harness.base.errors import InputError
from avconflict.harness.base.files import digest, read_json_object
from avconflict.harness.base.options import Options
from avconflict.harness.base.text import listed
from avconflict.harness.data.prompting import Prompting
from avconflict.harness.datatools.for_training import training_prompting
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.checkpoints import Checkpoint
from avconflict.harness.model.intake import refuse_settings
from avconflict.harness.model.kinds import LocalModel
from avconflict.harness.model.specs import parse_model
from avconflict.harness.model.variants import Fusion, TrainingRecord, clip_mark, read_record
from avconflict.models.adapter_files import read_config
from avconflict.models.projector_family import ProjectorFamily

from .classes import with_classes
from .counterfactuals import SAMPLES, Counterfactuals, impossible_rates
from .examples import TrainingClip
from .reading import read_clips
from .recipe import REMEDIES, Recipe, load_recipe
from .schedule import Schedule
from .selection import Selection
from .validation import Case, validation_cases

# The stage that makes a base model such as `mini`: projectors only, no adapter.
PROJECTORS = "projectors"


@dataclass(frozen=True)
class Stage:
    """What the user asked for. `name` is one of the paper's stages, or a remedy."""

    name: str
    data: Path
    out: Path
    model: str = "mini"
    sources: Path | None = None
    recipe: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    options: Options = field(default_factory=Options)


@dataclass(frozen=True)
class Plan:
    stage: Stage
    start: Checkpoint
    recipe: Recipe
    fusion: Fusion | None
    """None where the model's own projectors stay as they are."""
    inputs: Inputs
    prompting: Prompting
    training: list[TrainingClip]
    held_out: list[TrainingClip]
    schedule: Schedule
    cases: list[Case]
    digests: dict[Path, str]
    trained_on: frozenset[str]
    """Marks of the clips' files, in this run and those before it."""
    remarks: list[str]
    """What is left out, and why."""

    @property
    def input_settings(self) -> dict[str, Any]:
        """How clips are given and questions worded, by the options' names. Evaluation should be given the same."""
        wording = {name: value for name, value in vars(self.prompting).items() if value != getattr(Prompting, name)}
        return self.inputs.provenance(("system_prompt", "frames")) | wording

    def record(self, dtype: str) -> TrainingRecord:
        stage, start, digests = self.stage, self.start, self.digests
        content = [
            (clip.files.content(digests), clip.picture_class, clip.sound_class, repr(clip.exchanges))
            for clip in self.training
        ]
        return TrainingRecord(
            stage=stage.name,
            base=stage.out.name if stage.name == PROJECTORS else start.base.source,
            started_from=start.fingerprint(digests),
            fusion=self.fusion,
            data={"file": stage.data.name, "clips": len(self.training), "fingerprint": digest(content)[:16]},
            settings=self.recipe.model_dump() | {"dtype": dtype} | self.input_settings,
            trained_on=sorted(self.trained_on),
        )


def make_plan(stage: Stage) -> Plan:
    options, start = stage.options, _trainable(stage)
    prompting, hears = training_prompting(options), start.base.hears
    clips = with_classes(read_clips(stage.data, options.videos, prompting), stage.data, stage.sources)
    chosen = Selection(clips, stage.data)
    if stage.name in REMEDIES and not hears:
        reason = "they need the sound, which this model could only learn to guess"
        chosen.drop_questions(lambda own: own.needs_sound, reason)
    if stage.name == "dpo":
        reason = "they are open, so no wrong answer is known to prefer theirs to"
        chosen.drop_questions(lambda own: not own.choices, reason)
    digests = chosen.check(start, options)
    chosen.drop_test_clips()

    impossible = impossible_rates(chosen.clips, hears=hears)
    if stage.name in REMEDIES:
        chosen.remarks += _on_missing_samples(impossible)
    if not _has_projectors(start):
        impossible |= dict.fromkeys(("projector_learning_rate", "align_steps"), "only its LoRA can be trained")
    recipe = load_recipe(stage.name, start.base.family, stage.recipe, stage.settings, start.variant, impossible)
    earlier = read_record(start.variant or start.base.folder())

    training, held_out = chosen.split(recipe.validation_share, recipe.seed)
    seen_before = frozenset(earlier.trained_on if earlier else ())
    if known := sum(not seen_before.isdisjoint(_marks([clip], digests)) for clip in held_out):
        chosen.remarks.append(
            f"The scores will be too high: the starting model was trained on {known:,} of the held-out clips"
        )
    ours, theirs = (Counterfactuals(part, prompting, hears=hears) for part in (training, held_out))
    return Plan(
        stage=stage,
        start=start,
        recipe=recipe,
        fusion=_fusion(stage.name, recipe, earlier.fusion if earlier and start.variant else None),
        inputs=Inputs.of(options),
        prompting=prompting,
        training=training,
        held_out=held_out,
        schedule=Schedule(training, recipe, ours, dropout=stage.name == "amd"),
        cases=validation_cases(held_out, recipe, theirs),
        digests=digests,
        trained_on=seen_before | _marks(training, digests),
        remarks=chosen.remarks,
    )


def _trainable(stage: Stage) -> Checkpoint:
    model = parse_model(stage.model)
    if not isinstance(model, LocalModel):
        raise InputError(f"{stage.model}: only a model that we load can be trained; give its folder or hub id")
    start = model.checkpoint
    if start.intervention:
        raise InputError(f"{stage.model}: is an intervention; train the model that it goes on")
    if start.base.trained:
        raise InputError(f"{stage.model}: changes its base's own weights, so it cannot be trained on; merge it first")
    if read_json_object(start.base.folder() / "config.json").get("quantization_config"):
        raise InputError(f"{stage.model}: is quantized; train the unquantized model, and put the adapter on this one")
    if stage.name not in REMEDIES and not _has_projectors(start):
        family = start.base.family
        raise InputError(f"{stage.model}: {stage.name} lays tokens out anew, which {family} cannot; use lora or dpo")
    if stage.name == "amd" and not start.base.hears:
        raise InputError(f"{stage.model}: cannot hear, so there is no sound to drop")
    if start.variant:
        read_config(start.variant)
    refuse_settings(stage.model, start.base.family, Inputs.of(stage.options))
    return start


def _has_projectors(start: Checkpoint) -> bool:
    members = vars(registry.load("families", start.base.family)).values()
    return any(isinstance(member, type) and issubclass(member, ProjectorFamily) for member in members)


def _fusion(stage: str, recipe: Recipe, inherited: Fusion | None) -> Fusion | None:
    if stage in REMEDIES:
        return inherited or (Fusion() if recipe.projector_learning_rate else None)
    fusion = recipe.fusion(stage)
    if inherited and inherited.timed and fusion.timed and inherited.steps != fusion.steps:
        raise InputError(f"the starting model has {inherited.steps} time steps; set time_steps to that")
    return fusion


def _on_missing_samples(impossible: Mapping[str, str]) -> Iterator[str]:
    lacking = {word: impossible[rate] for rate, word in SAMPLES.items() if rate in impossible}
    for cause in dict.fromkeys(lacking.values()):
        yield f"No sample is {listed((word for word in lacking if lacking[word] == cause), 'or')}: {cause}"


def _marks(clips: Sequence[TrainingClip], digests: Mapping[Path, str]) -> set[str]:
    return {clip_mark(digests[path]) for clip in clips for path in clip.files.paths}
