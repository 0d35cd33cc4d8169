"""The steps of long answers: many clips in one call, at a cost that grows with the answer and no faster."""

import tracemalloc

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.attending import by_formula, drawn
from support.running import run_job
from support.suite import DEMO_VIDEOS
from torch import nn

from avconflict.harness.data.prompting import Prompt
from avconflict.harness.model.checkpoints import find_checkpoint
from avconflict.harness.model.intake import cached_values
from avconflict.models import attention, packing, runner
from avconflict.models.attention import ClipAttention
from avconflict.models.decoding import abreast
from avconflict.models.decoding.abreast import Abreast, Lanes, lanes_for
from avconflict.models.engine import Query, generate
from avconflict.models.loading import load_family
from avconflict.models.segments import PREFIX

LAYER = nn.Module()


@pytest.fixture(scope="module")
def family(tiny_mini):
    loaded = load_family(find_checkpoint(str(tiny_mini)).base, "float32", ["cpu"])
    loaded.end_tokens = ()
    return loaded


class Tree:
    """A clip that notes each token's parent, and so what the token may see."""

    def __init__(self, prefix, questions, spread, window):
        self.window = window
        self.states, self.found = drawn(6, 2, prefix + 150, prefix + 150, spread=spread), []
        self.parents, self.tips = list(range(-1, prefix - 1)), [prefix - 1]
        self._grow([(PREFIX, length) for length in questions])
        self.clip = ClipAttention(prefix, questions, cache=True)
        self.found.append(self.clip.attend(LAYER, *self.newest(), None, window))

    def advance(self, picks):
        steps = [(len(self.tips) - 1 - back % len(self.tips), length) for back, length in picks]
        self._grow(steps)
        self.clip.advance(steps)

    def newest(self):
        return [own[:, :, self.clip.length - self.clip.width : self.clip.length] for own in self.states]

    def expected(self):
        sees = torch.eye(len(self.parents), dtype=torch.bool)
        for token, parent in enumerate(self.parents[1:], 1):
            sees[token] |= sees[parent]
        if self.window:
            places = sees.sum(1)
            sees &= places[:, None] - places < self.window
        return by_formula(*(own[:, :, : len(sees)] for own in self.states), sees)

    def _grow(self, steps):
        for parent, length in steps:
            self.parents += [self.tips[parent], *range(len(self.parents), len(self.parents) + length - 1)]
            self.tips.append(len(self.parents) - 1)


# For each of four clips, its new segments: how far back the parent is, and the length. With none, it rests.
STEP = st.lists(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 2)), max_size=3), min_size=4, max_size=4)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from([5, 600]), st.sampled_from([2, 40]), st.sampled_from([None, 4]), st.lists(STEP, max_size=6))
@example(600, 2, None, [[[(0, 50)], [], [(1, 30)], [(0, 45), (2, 1)]]])
def test_clips_that_step_abreast_attend_as_each_whole_sequence_does(prefix, spread, window, steps):
    questions = [30, 25, 1], [2], [1, 1], [4]
    trees = [Tree(prefix + extra, own, spread, window) for extra, own in enumerate(questions)]
    lanes = Lanes([tree.clip for tree in trees])
    for step in filter(any, steps):
        going = [tree for tree, picks in zip(trees, step, strict=True) if picks]
        for tree, picks in zip(going, filter(None, step), strict=True):
            tree.advance(picks)
        states = (torch.cat(own, dim=2) for own in zip(*(tree.newest() for tree in going), strict=True))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(abreast, "SPARE_TOKENS", 1)
            found = Abreast(lanes, [tree.clip for tree in going]).attend(LAYER, *states, None, window)
        for tree, own in zip(going, found.split([tree.clip.width for tree in going], dim=2), strict=True):
            tree.found.append(own)
    for tree in trees:
        torch.testing.assert_close(torch.cat(tree.found, dim=2).double(), tree.expected(), rtol=0, atol=1e-4)


def test_a_short_clip_is_not_padded_to_a_long_ones_length():
    clips = [ClipAttention(length, [1], cache=True) for length in (999, 99, 1199, 119, 1299)]
    assert [[clip.length for clip in lanes.clips] for lanes in lanes_for(clips)] == [[100, 120], [1000, 1200], [1300]]


def made_up(family, clips, tokens):
    prefixes = [family.text([5 + clip] * (40 + clip), range(40 + clip)) for clip in range(clips)]
    return [(prefix, [Query([7, 8], tokens), Query([9], tokens)]) for prefix in prefixes]


def test_a_step_makes_one_call_a_layer_however_many_clips_there_are(family, monkeypatch):
    calls, stock = [], attention.scaled_dot_product_attention
    monkeypatch.setattr(attention, "scaled_dot_product_attention", lambda *a, **k: calls.append(1) or stock(*a, **k))
    generate(family, made_up(family, 6, 1))
    prefill = len(calls)
    generate(family, made_up(family, 6, 5))
    assert len(calls) - 2 * prefill == 4 * len(family.layers)


def test_the_bookkeeping_of_an_answer_grows_with_its_length_and_not_its_square(family):
    def peak(tokens):
        tracemalloc.start()
        with torch.inference_mode():
            generate(family, made_up(family, 2, tokens))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(2)
    assert peak(240) < 4 * peak(60)


def test_a_token_of_the_7b_qwen_has_28_layers_of_4_keys_and_values_of_128():
    text = {"num_hidden_layers": 28, "hidden_size": 3584, "num_attention_heads": 28, "num_key_value_heads": 4}
    assert cached_values(text) == 28_672
    assert cached_values(text | {"head_dim": 64}) == 14_336


@pytest.mark.parametrize(("steps", "batches"), [(2, [1, 1, 1]), (9, [2, 1])])
def test_long_answers_hold_as_many_clips_as_their_budget_allows(family, tiny_mini, monkeypatch, steps, batches):
    checkpoint, clips, sizes = find_checkpoint(str(tiny_mini)), sorted(DEMO_VIDEOS.iterdir())[:3], []
    expected = run_job(family, checkpoint, clips, steps=steps)
    a_clip = 4 * cached_values(family.stack.config.to_dict()) * sum(expected[0].input_tokens.values())
    monkeypatch.setitem(packing.TOKENS_IN_FLIGHT, "cpu", 1)
    monkeypatch.setitem(packing.BYTES_FOR_LONG_ANSWERS, "cpu", 2 * a_clip)
    monkeypatch.setattr(runner, "generate", lambda *given: sizes.append(len(given[1])) or generate(*given))
    found = run_job(family, checkpoint, clips, steps=steps)
    assert sizes == batches
    assert [answer.tokens for answer in found] == [answer.tokens for answer in expected]


def test_a_choice_counts_as_long_only_with_room_to_reason(family):
    letter, reasoned = (packing.tokens_in_flight(family, [Prompt("", limit, options=4)]) for limit in (64, 4096))
    assert letter == packing.TOKENS_IN_FLIGHT["cpu"] < reasoned
