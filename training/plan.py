"""All that is settled, or refused, before a model is loaded."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from avconflict.harness.base import registry
from avconflict.harness.base.errors import InputError
from avconflict.harness.base.files import digest, read_json_object
from avconflict.harness.base.options import Options
from avconflict.harness.base.text import counted, listed
from avconflict.harness.compute.devices import Placement, core_count
from avconflict.harness.compute.pool import Pool
from avconflict.harness.compute.store import cache_folder, open_store
from avconflict.harness.data.prompting import Prompting
from avconflict.harness.datatools.for_training import training_prompting
from avconflict.harness.media.check import check_media
from avconflict.harness.media.clip_files import MAX_BYTES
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
from .examples import Exchange, TrainingClip
from .reading import read_clips
from .recipe import REMEDIES, Recipe, load_recipe
from .schedule import Schedule
from .validation import Case, split_off_validation, validation_cases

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
    inputs: Inputs
    prompting: Prompting
    training: list[TrainingClip]
    held_out: list[TrainingClip]
    schedule: Schedule
    cases: list[Case]
    digests: dict[Path, str]
    remarks: list[str]
    """What is left out, and why."""

    @property
    def fusion(self) -> Fusion | None:
        """None where the model's own projectors stay as they are."""
        if self.stage.name not in REMEDIES:
            return self.recipe.fusion(self.stage.name)
        earlier = read_record(self.start.variant) if self.start.variant else None
        return (earlier and earlier.fusion) or (Fusion() if self.recipe.projector_learning_rate else None)

    def record(self, dtype: str) -> TrainingRecord:
        stage, start, digests = self.stage, self.start, self.digests
        earlier = read_record(start.variant or start.base.folder())
        content = [
            (clip.files.content(digests), clip.picture_class, clip.sound_class, repr(clip.exchanges))
            for clip in self.training
        ]
        marks = {clip_mark(digests[path]) for clip in self.training for path in clip.files.paths}
        wording = {name: value for name, value in vars(self.prompting).items() if value != getattr(Prompting, name)}
        given = self.inputs.provenance(("system_prompt", "frames")) | wording
        return TrainingRecord(
            stage=stage.name,
            base=stage.out.name if stage.name == PROJECTORS else start.base.source,
            started_from=start.fingerprint(digests),
            fusion=self.fusion,
            data={"file": stage.data.name, "clips": len(self.training), "fingerprint": digest(content)[:16]},
            settings=self.recipe.model_dump() | {"dtype": dtype} | given,
            trained_on=sorted(marks.union(earlier.trained_on if earlier else [])),
        )


def make_plan(stage: Stage) -> Plan:
    options, start, remarks = stage.options, _trainable(stage), list[str]()
    prompting = training_prompting(options)
    clips = with_classes(read_clips(stage.data, options.videos, prompting), stage.data, stage.sources)
    for reason, is_unusable in _unusable(stage, start):
        clips = _without(clips, is_unusable, reason, remarks, stage.data)
    clips, digests = _checked(clips, start, options)
    clips = _without_test_clips(clips, remarks, stage.data)

    impossible = impossible_rates(clips, hears=start.base.hears)
    if not _has_projectors(start):
        impossible |= dict.fromkeys(("projector_learning_rate", "align_steps"), "only its LoRA can be trained")
    recipe = load_recipe(stage.name, start.base.family, stage.recipe, stage.settings, start.variant, impossible)
    if stage.name in REMEDIES:
        lacking = {word: impossible[rate] for rate, word in SAMPLES.items() if rate in impossible}
        for cause in dict.fromkeys(lacking.values()):
            remarks.append(
                f"No sample is {listed((word for word in lacking if lacking[word] == cause), 'or')}: {cause}"
            )

    training, held_out = split_off_validation(clips, recipe.validation_share, recipe.seed)
    remarks += _on_the_split(clips, training, held_out, recipe)
    earlier = read_record(start.variant or start.base.folder())
    marks = set(earlier.trained_on if earlier else ())
    if known := sum(any(clip_mark(digests[path]) in marks for path in clip.files.paths) for clip in held_out):
        remarks.append(
            f"The scores will be too high: the starting model was trained on {known:,} of the held-out clips"
        )
    ours, theirs = (Counterfactuals(part, prompting, hears=start.base.hears) for part in (training, held_out))
    schedule = Schedule(training, recipe, ours, dropout=stage.name == "amd")
    cases = validation_cases(held_out, recipe, theirs)
    inputs = Inputs.of(options)
    plan = Plan(stage, start, recipe, inputs, prompting, training, held_out, schedule, cases, digests, remarks)
    before, after = earlier and earlier.fusion, plan.fusion
    if before and after and before.timed and after.timed and before.steps != after.steps:
        raise InputError(f"the starting model has {before.steps} time steps; set time_steps to that")
    return plan


def _without_test_clips(clips: list[TrainingClip], remarks: list[str], data: Path) -> list[TrainingClip]:
    tested = {origin for clip in clips if clip.is_for_testing for origin in (clip.video, *clip.origins)}
    kept = [clip for clip in clips if tested.isdisjoint((clip.video, *clip.origins))]
    reason = "each is outside the `train` split, or shares a picture or sound with one that is"
    if not kept:
        raise InputError(f"{data}: none of its clips can be trained on: {reason}")
    if len(kept) < len(clips):
        remarks.append(_left_out(len(clips) - len(kept), len(clips), "clip", reason))
    return kept


def _on_the_split(clips: Sized, training: Sized, held_out: Sized, recipe: Recipe) -> Iterator[str]:
    if len(held_out) < recipe.validation_share * len(clips):
        outcome = "No further clip is held out" if held_out else "No clip is held out, so no checkpoint is marked best"
        yield f"{outcome}: too few would be left that share no picture or sound with it"
    if between := len(clips) - len(training) - len(held_out):
        yield _left_out(between, len(clips), "clip", "each shares a picture or sound with a held-out one")


def _left_out(count: int, among: int, noun: str, reason: str) -> str:
    return f"{count:,} of {counted(among, noun)} {'is' if count == 1 else 'are'} left out: {reason}"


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


def _unusable(stage: Stage, start: Checkpoint) -> Iterator[tuple[str, Callable[[Exchange], bool]]]:
    if stage.name in REMEDIES and not start.base.hears:
        yield "they need the sound, which this model could only learn to guess", lambda own: own.needs_sound
    if stage.name == "dpo":
        yield "they are open, so no wrong answer is known to prefer theirs to", lambda own: not own.choices


def _without(
    clips: Sequence[TrainingClip], is_unusable: Callable[[Exchange], bool], reason: str, remarks: list[str], data: Path
) -> list[TrainingClip]:
    kept = [replace(clip, exchanges=tuple(own for own in clip.exchanges if not is_unusable(own))) for clip in clips]
    before, after = (sum(len(clip.exchanges) for clip in own) for own in (clips, kept))
    if not after:
        raise InputError(f"{data}: none of its questions can be trained on: {reason}")
    if after < before:
        remarks.append(_left_out(before - after, before, "question", reason))
    return [clip for clip in kept if clip.exchanges]


def _checked(
    clips: Sequence[TrainingClip], start: Checkpoint, options: Options
) -> tuple[list[TrainingClip], dict[Path, str]]:
    """With their lengths and their tracks' fingerprints, and the digests of their files and the model's."""
    with open_store(cache_folder(options.cache)) as store, Pool([Placement(("cpu",), core_count())]) as pool:
        paths = (path for clip in clips for path in clip.files.paths)
        digests = store.file_digests(start.files) | store.file_digests(paths, MAX_BYTES)
        checked = check_media({clip.files: start.base.hears for clip in clips}, digests, store, pool)

    def described(clip: TrainingClip) -> TrainingClip:
        own = checked[clip.files]
        tracks = filter(None, (own.picture, own.sound if start.base.hears else None))
        return replace(clip, origins=clip.origins.union(tracks), seconds=own.seconds)

    return list(map(described, clips)), digests
