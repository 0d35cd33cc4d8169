"""A later checkpoint finds the towers' features on disk, and only those that are its own."""

import json
import shutil
from pathlib import Path

import av
import pytest
import torch
import transformers
from support.families import CLIP, MODELS, edit_tensors, load, write_clip
from support.oracle import shallow_checkpoint
from support.running import replicas_here
from support.stock import stock_model
from support.tiny_smolvlm import write_smolvlm
from test_adapters import write_adapter

import avconflict
from avconflict.harness.base import registry
from avconflict.harness.compute import store
from avconflict.harness.compute.devices import Placement
from avconflict.harness.compute.features_folder import FeaturesFolder
from avconflict.harness.data.prompting import Prompt
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.media.helpers import in_this_process
from avconflict.harness.media.inspection import probe_clip
from avconflict.harness.media.perturbations import Inputs, Perturbation
from avconflict.harness.media.remembered import RememberedDecoding
from avconflict.harness.model.decoders import Decoder
from avconflict.harness.model.in_memory import borrowed
from avconflict.harness.model.jobs import ClipRequests, Job, Outcome, Request
from avconflict.models.loaded_model import LoadedModel
from avconflict.models.probes.subject import Subject
from avconflict.models.runner import RunningJob
from avconflict.models.towers import LoadedTower, Tower

BOTH = {"video", "audio"}
DEFAULTS = Inputs()


@pytest.fixture(autouse=True)
def settled(monkeypatch):
    monkeypatch.setattr(store, "SETTLED_SECONDS", -1)


@pytest.fixture
def folder(tmp_path_factory):
    return FeaturesFolder(str(tmp_path_factory.mktemp("cache")))


def job_of(clip, folder, decoder="greedy", settings=(DEFAULTS,)):
    asked = None, Decoder.parse(decoder), Prompt("Rain?", 2)
    clips = [ClipRequests(ClipFiles.of(clip), own, (Request(repr(own), *asked),)) for own in settings]
    return Job(tuple(clips), "float32", 50, folder)


def answer(family, job):
    family.emptied.clear()
    running = RunningJob(family, job, Placement(("cpu",), 1), outcome := Outcome())
    running.read()
    running.answer()
    running.flush()
    assert all(reply.top for reply in outcome.replies.values())
    return outcome


def stored(family, clip, folder, inputs=DEFAULTS, variant=None):
    model = LoadedModel(family, folder=folder)
    (view,) = model.views(clip, inputs, [variant])
    return {name for name, sense in view.senses.items() if model.is_stored(name, sense)}


def entries(folder):
    return sorted(Path(folder.cache).glob("features/*/*"))


@pytest.mark.parametrize("name", [*MODELS, "smolvlm", "videollama2", "mini"])
def test_a_second_load_opens_no_clip_and_gives_the_same_bits(
    name, folders, tiny_mini, uneven_clip, folder, tmp_path, tmp_path_factory, monkeypatch
):
    writers = {
        "smolvlm": write_smolvlm,
        "videollama2": lambda _: shallow_checkpoint(tmp_path_factory),
        "mini": lambda _: tiny_mini,
    }
    weights = writers[name](tmp_path) if name in writers else folders(name)
    settings = Inputs(frames=2), Inputs(frames=2, mute=True, blank=True)
    first = answer(load(weights), job_of(uneven_clip, folder, settings=settings))
    monkeypatch.setattr(av, "open", None)
    second = answer(load(weights), job_of(uneven_clip, folder, settings=settings))
    assert first.replies == second.replies
    assert (first.work.clips_encoded, second.work.clips_encoded) == (1, 0)


def test_what_is_remembered_of_a_clip_is_what_opening_it_gives(uneven_clip, folder):
    for files in ClipFiles.of(CLIP), ClipFiles(CLIP, uneven_clip), ClipFiles(uneven_clip, CLIP), ClipFiles(None, CLIP):
        decoding = RememberedDecoding(in_this_process, folder)
        assert decoding(probe_clip, files) == decoding(probe_clip, files) == probe_clip(files)
    assert len(entries(folder)) == 4


@pytest.mark.parametrize(
    ("name", "changed", "left"),
    [
        ("qwen2.5", "model.layers.0.self_attn.q_proj.weight", BOTH),
        ("qwen2.5", "embed_tokens.weight", BOTH),
        ("qwen2.5", "merger.mlp.0.weight", {"audio"}),
        ("qwen2.5", "audio_tower.conv1.weight", {"video"}),
        ("gemma", "language_model.norm.weight", BOTH),
        ("gemma", "embed_vision.embedding_projection.weight", {"audio"}),
        ("gemma", "embed_audio.embedding_projection.weight", {"video"}),
    ],
)
def test_a_full_fine_tune_finds_the_features_of_the_towers_that_it_left_alone(
    name, changed, left, folders, families, uneven_clip, folder, tmp_path
):
    answer(families(name), job_of(uneven_clip, folder))
    tuned = stock_model(name, folders(name))
    tuned.config.use_cache = False
    tuned.save_pretrained(tmp_path)
    transformers.AutoProcessor.from_pretrained(folders(name)).save_pretrained(tmp_path)
    edit_tensors(tmp_path / "model.safetensors", lambda old: {n: old[n] + n.endswith(changed) * 0.1 for n in old})
    family = load(tmp_path)
    assert stored(family, uneven_clip, folder) == left
    replies = answer(family, job_of(uneven_clip, folder)).replies
    assert replies == answer(family, job_of(uneven_clip, None)).replies
    assert replies != answer(families(name), job_of(uneven_clip, folder)).replies


def test_an_adapter_counts_by_its_content_and_only_for_the_tower_that_it_reaches(
    folders, uneven_clip, folder, tmp_path
):
    family, targets = load(folders("qwen2.5")), {"text": r".*model\.layers.*q_proj", "sound": r".*audio_tower.*q_proj"}
    text, sound = (
        write_adapter("qwen2.5", folders("qwen2.5"), tmp_path / n, target_modules=targets[n]) for n in targets
    )
    answer(family, job_of(uneven_clip, folder))
    assert [stored(family, uneven_clip, folder, variant=own) for own in (text, sound)] == [BOTH, {"video"}]
    family.use(sound)
    model = LoadedModel(family, folder=folder)
    model.encode(*model.views(uneven_clip, DEFAULTS, [sound]))
    model.flush()
    assert stored(family, uneven_clip, folder, variant=shutil.copytree(sound, tmp_path / "copy")) == BOTH
    edit_tensors(sound / "adapter_model.safetensors", lambda old: {name: 2 * old[name] for name in old})
    assert stored(load(folders("qwen2.5")), uneven_clip, folder, variant=sound) == {"video"}


def test_each_setting_misses_the_senses_that_it_changes(folders, families, uneven_clip, folder, tmp_path, monkeypatch):
    family, shift = families("qwen2.5"), Inputs(perturb=Perturbation.parse("shift"))
    answer(family, job_of(uneven_clip, folder, settings=(DEFAULTS, shift)))
    expected = {
        Inputs("Be brief."): BOTH,
        shift: BOTH,
        Inputs(frames=2): {"audio"},
        Inputs(max_pixels=5000): {"audio"},
        Inputs(perturb=Perturbation.parse("freeze")): {"audio"},
        Inputs(perturb=Perturbation.parse("shift:seconds=2")): {"video"},
        Inputs(max_sound_seconds=1): {"video"},
        Inputs(makers_inputs=True): set(),
    }
    assert {inputs: stored(family, uneven_clip, folder, inputs) for inputs in expected} == expected
    assert stored(family, shutil.copy(uneven_clip, tmp_path / "copy.mov"), folder) == BOTH
    assert not stored(load(folders("qwen2.5"), "bfloat16"), uneven_clip, folder)

    other = shutil.copytree(folders("qwen2.5"), tmp_path / "other")
    processor = transformers.AutoProcessor.from_pretrained(other)
    processor.video_processor.image_mean = [0.1] * 3
    processor.save_pretrained(other)
    assert "video" not in stored(load(other), uneven_clip, folder)
    config = json.loads((folders("qwen2.5") / "config.json").read_text())
    config["thinker_config"]["vision_config"]["hidden_act"] = "relu"
    (shutil.copytree(folders("qwen2.5"), tmp_path / "relu") / "config.json").write_text(json.dumps(config))
    assert "video" not in stored(load(tmp_path / "relu"), uneven_clip, folder)
    monkeypatch.setattr(registry, "origin", lambda *_: {"package": "theirs 2.0"})
    assert stored(family, uneven_clip, folder, shift) == {"video"}


def test_as_many_frames_from_other_places_are_a_miss(folder, tmp_path):
    """SmolVLM2's own rule leaves out a long clip's first and last second, and a count of the user's does not."""
    family, clip = load(write_smolvlm(tmp_path)), write_clip(tmp_path / "long.mov", 20, 2, 1)
    answer(family, job_of(clip, folder))
    assert [stored(family, clip, folder, inputs) for inputs in (DEFAULTS, Inputs(frames=6))] == [{"video"}, set()]


def test_a_tower_whose_weights_are_offloaded_has_no_digest():
    towers = [Tower([torch.nn.Linear(2, 2, device=device)], None) for device in ("cpu", "meta")]
    assert [bool(LoadedTower(tower).digest) for tower in towers] == [True, False]


def test_noise_is_never_stored_and_damaged_entries_are_made_again(families, uneven_clip, folder):
    family = families("qwen2.5")
    plain, kept = answer(family, job_of(uneven_clip, folder)), {path: path.read_bytes() for path in entries(folder)}
    noised = answer(family, job_of(uneven_clip, folder, "vcd"))
    assert noised.replies == answer(family, job_of(uneven_clip, None, "vcd")).replies != plain.replies
    assert noised.work.clips_encoded == 1 and {path: path.read_bytes() for path in entries(folder)} == kept
    for path, content in kept.items():
        path.write_bytes(content[:-2] + bytes([content[-2] ^ 1]) + content[-1:])
    assert answer(family, job_of(uneven_clip, folder)) == plain
    assert {path: path.read_bytes() for path in entries(folder)} == kept


def test_a_clip_that_changes_once_it_is_open_is_not_stored(families, uneven_clip, folder, tmp_path):
    model, path = LoadedModel(families("qwen2.5"), folder=folder), shutil.copy(uneven_clip, tmp_path / "a.mov")
    (view,) = model.views(path, DEFAULTS, [None])
    path.write_bytes(path.read_bytes() + bytes(8))
    model.encode(view)
    model.flush()
    assert not stored(model.family, uneven_clip, folder)


def test_training_gets_ordinary_tensors_and_towers_that_it_has_changed_store_nothing(folders, uneven_clip, folder):
    family = load(folders("qwen2.5"))
    muted = Inputs(mute=True)
    answer(family, job_of(uneven_clip, None, settings=[muted]))  # Its silence stays with the family.
    model = LoadedModel(family, kept_bytes=10**9, folder=folder)
    (view,) = model.views(uneven_clip, muted, [None])
    family.model.base_model.visual.requires_grad_(True)
    tensors = [own for pair in view.senses.items() for own in model.features(*pair).values()]
    assert tensors and not any(own.is_inference() or own.requires_grad for own in tensors)
    assert not model.is_stored("video", view.senses["video"])
    family.model.requires_grad_(False)
    model = LoadedModel(family, kept_bytes=0, folder=folder)
    with torch.autocast("cpu", torch.bfloat16):
        fresh, again = (model.features("video", view.senses["video"])["embeds"] for _ in range(2))
    assert torch.equal(fresh, tensors[0])
    assert fresh is not again and torch.equal(fresh, again) and model.is_stored("video", view.senses["video"])


def test_probes_find_what_answers_stored(families, uneven_clip, folder):
    answer(family := families("qwen2.5"), job_of(uneven_clip, folder))
    subjects = Subject(family, folder=folder), Subject(family)
    assert torch.equal(*(subject.prefix(ClipFiles.of(uneven_clip)).embeds for subject in subjects))
    assert [subject.work.clips_encoded for subject in subjects] == [0, 1]


def test_a_model_in_memory_neither_reads_nor_writes_them(folders, families, uneven_clip, folder):
    answer(families("qwen2.5"), job_of(uneven_clip, folder))
    before, processor = entries(folder), transformers.AutoProcessor.from_pretrained(folders("qwen2.5"))
    with borrowed(stock_model("qwen2.5", folders("qwen2.5")), processor) as model:
        assert [model.live.run(job_of(clip, folder)).work.clips_encoded for clip in (uneven_clip, CLIP)] == [1, 1]
    assert entries(folder) == before


def test_a_run_of_a_new_adapter_encodes_nothing(folders, tmp_path, monkeypatch):
    base = folders("qwen2.5")
    adapter = write_adapter("qwen2.5", base, tmp_path / "adapter", target_modules=r".*model\.layers.*q_proj")
    options = {"limit": 2, "max_new_tokens": 1, "frames": 2}
    with replicas_here():
        alone = avconflict.evaluate(adapter, cache=tmp_path / "other", **options)
        avconflict.evaluate(base, cache=tmp_path / "cache", **options)
        monkeypatch.setattr(av, "open", None)
        later = avconflict.evaluate(adapter, cache=tmp_path / "cache", **options)
    assert later.items == alone.items
