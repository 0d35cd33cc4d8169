"""The audit of a local model gives the answers of separate runs, and repeats no work."""

from collections import Counter

import pytest
from support.running import replicas_here

import avconflict
from avconflict.harness.tasks.senses.metrics import PERTURBATIONS, said
from avconflict.models.loaded_model import LoadedModel

CLIPS = 12


@pytest.fixture(scope="module")
def audited(tiny_mini, tmp_path_factory):
    """The result, how often each input was decoded, and the tokens of each question that came with no clip."""
    decoded, alone = Counter(), Counter()
    decode, ids_of = LoadedModel._decoded, LoadedModel.question_ids

    def counted_decode(self, name, sense):
        decoded[name, sense.key] += 1
        return decode(self, name, sense)

    def counted_ids(self, prefix, questions, inputs):
        alone.update(() if prefix.senses else questions)
        return ids_of(self, prefix, questions, inputs)

    with replicas_here(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(LoadedModel, "_decoded", counted_decode)
        patch.setattr(LoadedModel, "question_ids", counted_ids)
        cache = tmp_path_factory.mktemp("cache")
        return avconflict.evaluate(tiny_mini, task="senses", limit=CLIPS, cache=cache), decoded, alone


def test_each_picture_and_the_silence_are_decoded_and_encoded_once(audited):
    pictures = [count for (name, key), count in audited[1].items() if name == "video" or key.startswith("mute")]
    assert len(pictures) > 6 and set(pictures) == {1}


def test_the_prior_is_asked_once_for_each_wording(audited):
    result, _, alone = audited
    wordings = {item.text for item in result.items.values()}
    assert len(alone) == len(wordings) < len(result.items) and set(alone.values()) == {1}


def test_each_perturbation_gives_the_confidence_of_a_run_of_its_own(audited, tiny_mini, tmp_path):
    result = audited[0]
    with replicas_here():
        for name, perturb in PERTURBATIONS.items():
            alone = avconflict.evaluate(tiny_mini, perturb=perturb, limit=CLIPS, cache=tmp_path / name).items
            assert [item.under[name] for item in result.items.values()] == list(map(said, alone.values()))
            audit = [item.p_yes_under[name] for item in result.items.values()]
            assert audit == pytest.approx([item.p_yes for item in alone.values()], abs=1e-4)
            assert audit != pytest.approx([item.p_yes for item in result.items.values()], abs=1e-4), name
