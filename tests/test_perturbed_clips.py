"""A perturbation reaches every kind of model, by every route, and its answers are stored apart."""

import base64
import copy
import io
import json
import pickle
import shlex
import sys
from contextlib import closing

import numpy as np
import pytest
from support import perturbed
from support.perturbed import Darker, Quieter, brightness, loudness
from support.stand_in_server import StandIn, serving
from support.toned_clips import write_clip

from avconflict import InputError, Perturbation
from avconflict.harness.base import registry
from avconflict.harness.base.options import Options
from avconflict.harness.configuration import Configuration
from avconflict.harness.media.clip import ChangedFiles, open_clip
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.external import Serving
from avconflict.harness.model.kinds import Setup
from avconflict.harness.model.runner import Runner
from avconflict.harness.model.specs import parse_model

SPECS = {
    "python": "python:support.perturbed:Model",
    "worker": f"worker:{shlex.join([sys.executable, perturbed.__file__])}",
    "endpoint": "openai:omni@{url}",
}
QUIETER, DARKER = Quieter(name="quieter"), Darker(name="darker")
# Each with the share of the light and of the sound that it leaves.
CHANGES = {QUIETER: (1, 1 / 4), Quieter(name="quieter", by=2): (1, 1 / 2), DARKER: (1 / 2, 1)}


class Measuring(StandIn):
    def reply(self, headers, body):
        status, reply = super().reply(headers, body)
        if body["messages"][-1]["content"][-1]["text"] == "What?":
            video = base64.b64decode(body["messages"][-1]["content"][0]["video_url"]["url"].partition(",")[2])
            found = brightness(io.BytesIO(video)), loudness(io.BytesIO(video))
            reply["choices"][0]["message"]["content"] = json.dumps([found])
        return status, reply


@pytest.fixture
def clip(tmp_path):
    return ClipFiles.of(write_clip(tmp_path / "clip.mp4", 400))


@pytest.mark.parametrize("kind", SPECS)
def test_a_model_gets_the_changed_clip_and_its_answers_are_stored_apart(kind, clip, tmp_path, monkeypatch):
    def asked(setup):
        """Each route's brightness and loudness, and whether they came from the store."""
        before = runner.work.cached
        (answer,) = runner.ask(model, setup, clip, ["What?"])
        return np.array(json.loads(answer.text)), runner.work.cached > before

    monkeypatch.setattr(registry, "origin", lambda group, name: {})
    options = Options(cache=tmp_path / "cache")
    with serving(Measuring()) as server, closing(Runner(options)) as runner, runner:
        model = parse_model(SPECS[kind].format(url=server.url), serving=Serving(revision="1"))
        clean = np.array([brightness(clip.whole), 0.3 / 2**0.5])
        setups = {Setup(): (1, 1)} | {Setup().perturbed(change): left for change, left in CHANGES.items()}
        for is_second_time in (False, True):
            for setup, left in setups.items():
                routes, was_stored = asked(setup)
                assert was_stored == is_second_time
                np.testing.assert_allclose(routes / clean, [left] * len(routes), rtol=0.03)

        by_option = Configuration(Options(mute=True)).setup("greedy", None)
        by_name = Configuration(Options()).setup("greedy", "mute")
        (muted, first_was_stored), (again, was_stored) = asked(by_option), asked(by_name)
        assert (muted[0, 1], first_was_stored, was_stored) == (0, False, True) and (again == muted).all()


def test_only_the_changed_sense_gets_a_key_of_its_own(monkeypatch, clip):
    monkeypatch.setattr("avconflict.harness.base.registry.origin", lambda *_: {})
    clean, quieter, darker = (open_clip(clip, Inputs(perturb=change)) for change in (None, QUIETER, DARKER))
    assert clean.picture_key == quieter.picture_key != darker.picture_key
    assert clean.sound_key == darker.sound_key != quieter.sound_key


@pytest.mark.parametrize("spoil", [lambda array: array / 2, lambda array: array[:0], list, lambda array: None])
def test_a_perturbation_that_gives_another_type_or_shape_is_named(clip, spoil):
    class Spoiling(Perturbation):
        def sound(self, clip):
            return spoil(clip.sound())

        def frames(self, clip, indices):
            return spoil(clip.frames(indices))

    spoiled = open_clip(clip, Inputs(perturb=Spoiling(name="spoiling")))
    for read in (spoiled.sound, lambda: spoiled.even_frames(2)):
        with pytest.raises(InputError, match="spoiling must keep the type and shape"):
            read()


@pytest.mark.parametrize(
    "derive", [copy.copy, copy.deepcopy, lambda own: pickle.loads(pickle.dumps(own)), lambda c: c.with_end_padding()]
)
@pytest.mark.parametrize(("inputs", "left"), [(Inputs(mute=True), 0), (Inputs(perturb=QUIETER), 1 / 4)])
def test_a_copy_of_a_changed_clip_has_changed_files_that_outlast_the_original(clip, derive, inputs, left):
    original = ChangedFiles(open_clip(clip, inputs))
    assert original.files != clip
    derived = derive(original)
    del original
    for file in (derived.files.sound, derived.path):
        assert loudness(file) == pytest.approx(left * loudness(clip.whole), abs=0.003)
