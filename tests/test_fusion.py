"""Token order and time alignment of each stage, on inputs that can be checked by eye."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from avconflict.harness.data.prompting import Prompting
from avconflict.harness.media.clip import SAMPLE_RATE, Clip
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.model.variants import Fusion
from avconflict.models.fusion import Connector, pool
from avconflict.models.timeline import timed_frames, timed_sound
from avconflict.models.tokens import Modality
from avconflict.training.counterfactuals import Counterfactuals
from avconflict.training.examples import TrainingClip
from avconflict.training.recipe import load_recipe
from avconflict.training.schedule import Schedule

V, A = Modality.VIDEO, Modality.AUDIO
MEDIA = Path(__file__).parent / "data" / "media"
# Two time steps of two video tokens, and four of one audio token, over the same seconds.
FEATURES = {V: torch.tensor([[[1.0], [3]], [[5], [7]]]), A: torch.tensor([[[10.0]], [[20]], [[30]], [[40]]])}


def fused(form, totals=None):
    identity = nn.Linear(1, 1, bias=False)
    nn.init.ones_(identity.weight)
    connector = Connector(identity, identity, Fusion(form=form, steps=2), width=1)
    if connector.time_embedding is not None:
        connector.time_embedding.data = torch.tensor([[100.0], [200]])
    stretches = connector(FEATURES, totals or {V: 4, A: 4})
    return [(modality, value) for modality, tokens in stretches for value in tokens.flatten().tolist()]


def test_actc_puts_all_audio_after_all_video():
    assert fused("concat") == [(V, 1), (V, 3), (V, 5), (V, 7), (A, 10), (A, 20), (A, 30), (A, 40)]


def test_paired_tati_has_one_token_per_sense_and_step_with_one_embedding_for_both():
    assert fused("paired") == [(V, 102), (A, 115), (V, 206), (A, 235)]


def test_full_tati_keeps_actcs_token_count():
    assert fused("full") == [(V, 101), (V, 103), (A, 110), (A, 120), (V, 205), (V, 207), (A, 230), (A, 240)]
    assert Counter(modality for modality, _ in fused("full", totals={V: 3, A: 7})) == {V: 3, A: 7}


class LikeMps(torch.Tensor):
    """Refuses what MPS refuses, until it is moved to the CPU."""

    is_mps = True

    def cpu(self):
        return self.as_subclass(torch.Tensor)

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is torch.adaptive_avg_pool1d and args[0].shape[-1] % args[1]:
            raise RuntimeError("input sizes must be divisible by output sizes")
        return super().__torch_function__(function, types, args, kwargs)


@pytest.mark.parametrize("kind", [torch.Tensor, LikeMps])
@pytest.mark.parametrize(("length", "count"), [(200, 16), (5, 16), (32, 16), (7, 1)])
def test_pooling_and_its_gradient_are_torchs_own_whether_or_not_the_sizes_divide(kind, length, count):
    tokens = torch.randn(length, 24, generator=torch.Generator().manual_seed(0), requires_grad=True)
    pooled, expected = pool(tokens.as_subclass(kind), count), torch.adaptive_avg_pool1d(tokens.T, count).T
    assert torch.equal(pooled, expected)
    assert torch.equal(*(torch.autograd.grad(result.square().sum(), tokens)[0] for result in (pooled, expected)))


@pytest.mark.parametrize(("dropout", "rate"), [(True, 0.3), (False, 0)])
def test_amd_alone_drops_one_modality_at_the_stated_rate(dropout, rate):
    recipe = load_recipe("amd", "mini", None, {"p_mask": 0.3, "batch_size": 10_000})
    clips = [TrainingClip("a", ClipFiles.of(Path()), ())]
    schedule = Schedule(clips, recipe, Counterfactuals(clips, Prompting()), dropout=dropout)
    drops = Counter(sample.dropped for sample in schedule.batch(0))
    assert drops.keys() <= {None, V, A}
    assert [drops[V] / 10_000, drops[A] / 10_000] == pytest.approx([rate / 2, rate / 2], abs=0.01)


def test_steps_are_real_time_when_the_sound_starts_late():
    sound = timed_sound(Clip(MEDIA / "audio_late.mp4"))
    assert len(sound) == 4 * SAMPLE_RATE
    assert np.argmax(np.abs(sound) > 8000) / SAMPLE_RATE == pytest.approx(2.5, abs=0.08)


def test_steps_are_real_time_when_the_frame_rate_varies():
    clip = Clip(MEDIA / "variable_rate.mp4")  # 30 frames in the first second, then one every 0.3 s
    middles = (np.arange(4) + 0.5) * clip.info.video.seconds / 4
    on_screen = [int(time * 30) if time < 1 else 30 + int((time - 1) / 0.3) for time in middles]
    assert np.array_equal(timed_frames(clip, 4), clip.frames(on_screen))
