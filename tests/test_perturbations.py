"""What each built-in perturbation does to a clip."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.made_up import write_json
from support.planted_senses import SOURCES, Planted
from support.suite import DEMO_VIDEOS

import avconflict
from avconflict import InputError, Perturbation
from avconflict.harness.media.clip import open_clip
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.media.perturbations import Inputs

FILES = ClipFiles.of(min(DEMO_VIDEOS.iterdir()))
PLAIN = open_clip(FILES, Inputs())
SOUND = PLAIN.sound()


def under(text):
    return open_clip(FILES, Perturbation.parse(text).applied_to(Inputs()))


@given(st.floats(-10, 10))
def test_a_shift_moves_each_sample_and_keeps_the_length(seconds):
    delay = round(seconds * 16_000)
    origins = np.arange(len(SOUND)) - delay
    expected = np.where((origins >= 0) & (origins < len(SOUND)), SOUND.take(origins, mode="clip"), 0)
    assert np.array_equal(under(f"shift:seconds={seconds}").sound(), expected)


@pytest.mark.parametrize("snr", [-20, 0, 10])
def test_noise_has_its_ratio_and_its_seed(snr):
    noisy, sound = under(f"noise:snr={snr}").sound(), SOUND.astype(float)
    signal = sound * (noisy @ sound) / (sound @ sound)
    assert 10 * np.log10(np.square(signal).sum() / np.square(noisy - signal).sum()) == pytest.approx(snr, abs=0.6)
    assert np.array_equal(noisy, under(f"noise:snr={snr}").sound())
    assert not np.array_equal(noisy, under(f"noise:snr={snr},seed=1").sound())


def test_a_perturbation_changes_one_sense_and_only_its_key():
    frozen, late = under("freeze"), under("shift")
    assert (frozen.even_frames(4) == PLAIN.even_frames(1)).all() and (
        PLAIN.even_frames(4) != PLAIN.even_frames(1)
    ).any()
    assert np.array_equal(frozen.sound(), SOUND) and np.array_equal(late.even_frames(2), PLAIN.even_frames(2))
    assert (frozen.sound_key, late.picture_key) == (PLAIN.sound_key, PLAIN.picture_key)
    assert frozen.picture_key != PLAIN.picture_key and late.sound_key != PLAIN.sound_key


def pairs(perturb, data="demo", **options):
    given = []

    class Noting(Planted):
        def answer(self, clip, prompts):
            given.append(clip.files)
            return super().answer(clip, prompts)

    avconflict.evaluate(Noting(), data, perturb=perturb, **options)
    return {(files.picture and files.picture.stem, files.sound and files.sound.stem) for files in given}


def test_a_swap_brings_a_sound_of_neither_class_whatever_else_is_asked():
    swaps = pairs("swap")
    assert len(swaps) == len(SOURCES)
    for video, donor in swaps:
        assert SOURCES[donor]["sound_class"] not in (SOURCES[video]["sound_class"], SOURCES[video]["picture_class"])
    assert pairs("swap", limit=5) < swaps and not pairs("swap:seed=1", limit=5) < swaps


def test_with_no_labels_a_swap_still_passes_over_twins_and_equal_sounds(tmp_path):
    first = next(iter(SOURCES.values()))
    twins = [first["video_id"], first["same_picture_as"]]
    other = next(
        video
        for video, row in SOURCES.items()
        if row["sound_class"] not in (first["sound_class"], first["picture_class"])
    )

    def data(*videos):
        return write_json(tmp_path / "q.json", [{"video": v, "question": "Is it?", "answer": "Yes"} for v in videos])

    assert {donor for video, donor in pairs("swap", data(*twins, other), videos=DEMO_VIDEOS) if video != other} == {
        other
    }
    with pytest.raises(InputError, match="has no clip whose sound is unlike"):
        pairs("swap", data(*twins), videos=DEMO_VIDEOS)


def test_a_withheld_sense_is_absent_and_the_run_compares_with_the_clean_one():
    assert {sound for _, sound in pairs("withhold", limit=3)} == {None}
    assert {picture for picture, _ in pairs("withhold:sense=picture", limit=3)} == {None}
    clean, prior = (avconflict.evaluate(Planted(), limit=8, perturb=p) for p in (None, "withhold:sense=both"))
    assert avconflict.compare(clean, prior).regressed and prior.key[2] == "greedy+withhold:sense=both"
