"""AVCD against the values that its authors' code gives on the seeded VideoLLaMA2 checkpoint."""

import json
import math
from functools import cache

import pytest
import torch
from support.oracle import CLIPS, ORACLE, expected, load, oracle_checkpoint, oracle_tensors, write_checkpoint

from avconflict.harness.media.clip import Clip
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.decoders import Decoder
from avconflict.harness.model.jobs import Answer
from avconflict.models.decoding import avcd, formulas
from avconflict.models.decoding.passes import Pass, Passes
from avconflict.models.decoding.step import Query, Step
from avconflict.models.engine import generate
from avconflict.models.tokens import Modality

CASES = json.loads((ORACLE / "expected" / "avcd.json").read_text())["cases"]
RELEASED = Decoder.parse("avcd:alpha=0.5,beta=0.2")
LETTERS = {Modality.TEXT: "L", Modality.VIDEO: "V", Modality.AUDIO: "A"}
# Full logits and entropy; dominance and threshold, relative; each branch's logits.
TIGHT, END_TO_END = (1e-4, 1e-5, 0.5), (0.01, 1e-3, 1.0)


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    def family(seed):
        if seed == 7:
            return load(oracle_checkpoint(tmp_path_factory))
        return load(write_checkpoint(tmp_path_factory.mktemp("seed") / "model", oracle_tensors(seed), seed))

    return cache(family)


@cache
def prefix_of(family, clip, tight):
    """`tight` takes the stored media tokens, which exist for one seed. Otherwise it starts from the clip."""
    senses = family.senses(Clip(CLIPS[clip]), Inputs(), None)
    # BEATs takes seconds, and its output is about to be replaced.
    features = {"audio": torch.zeros(187, 8, expected("stages_long")["beats_output"].shape[-1])} if tight else {}
    features |= {name: sense.encode(sense.read()) for name, sense in senses.items() if name not in features}
    prefix = family.prefix(features, Inputs())
    if tight:
        prefix.embeds[prefix.modality == Modality.VIDEO] = expected(f"stages_{clip}")["connector_output"]
        prefix.embeds[prefix.modality == Modality.AUDIO] = expected(f"stages_{clip}")["audio_projector_output"]
    return prefix


def check_case(family, name):
    """Feeds the stored tokens, so that one near-tie cannot spoil later steps. Returns each branch's largest error."""
    case, stored = CASES[name], expected("avcd_logits")
    tight = case["seed"] == 7
    absolute, relative, branch_tolerance = TIGHT if tight else END_TO_END
    prefix, passes = prefix_of(family, case["clip"], tight), Passes(family, watch=True)
    query = Query(family.question_ids(case["question"], Inputs()), 3, RELEASED)
    errors = []
    for index, wanted in enumerate(case["steps"]):
        answer = Answer("", case["tokens"][:index], decoding={"gated": 0})
        clean = Pass(prefix, (*query.ids, *answer.tokens))
        full = passes.run([clean])[clean]
        step = Step(family, passes, query, answer, clean, full, {}, needs_scores=True)
        scores, threshold = avcd.measure(step, 0.5)
        assert (full - stored[f"{name}.{index}.full"]).abs().max() < absolute
        assert formulas.entropy(full) == pytest.approx(wanted["entropy"], abs=absolute)
        assert scores == pytest.approx(wanted["dominance"], rel=relative)
        assert threshold == pytest.approx(wanted["threshold"], rel=relative)

        choice = avcd.choose(step)
        branches = passes.run(choice.branches)
        names = ["".join(LETTERS[modality] for modality in sorted(branch.modalities)) for branch in branches]
        assert sorted(names) == sorted(wanted["branches"])
        for letters, logits in zip(names, branches.values(), strict=True):
            errors.append(float((logits - stored[f"{name}.{index}.{letters}"]).abs().max()))
            assert errors[-1] < branch_tolerance
        combined = choice.combine(*branches.values())
        clearly_plausible = full > full.max() + math.log(0.2) + 0.01
        assert (combined - stored[f"{name}.{index}.combined"])[clearly_plausible].abs().max() < 0.3
        assert int(combined.argmax()) == wanted["token"] or (name, index) == ("short.repeat", 1)
    return errors


@torch.inference_mode()
def test_every_step_of_the_cases_with_stored_media_tokens(families):
    errors = [error for name, case in CASES.items() if case["seed"] == 7 for error in check_case(families(7), name)]
    assert sum(error < 1e-4 for error in errors) >= 0.8 * len(errors)


@torch.inference_mode()
def test_the_case_in_which_sound_and_picture_dominate_from_the_clip(families):
    assert check_case(families(CASES["short.repeat"]["seed"]), "short.repeat")


@torch.inference_mode()
def test_the_generation_loop_gives_the_authors_tokens_where_they_differ_from_greedy(families):
    family, case = families(7), CASES["long.describe"]
    ids = family.question_ids(case["question"], Inputs())
    contrasted, greedy = generate(family, [(prefix_of(family, "long", True), [Query(ids, 3, RELEASED), Query(ids, 3)])])
    assert contrasted.tokens == case["tokens"] != greedy.tokens
