"""The benchmarks' own checks. Nothing here asserts a speed."""

import data_jobs
import pytest
from daily_omni_shape import daily_omni_like
from omni_model import SHAPES, TOKENS, flops, write_omni_model
from processes import Contest, python
from safetensors.torch import load_file


def test_a_childs_memory_counts_toward_the_peak(tmp_path):
    child = "import time; held = b'x' * 200_000_000; time.sleep(2)"
    measured = python(tmp_path, "-c", f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])")
    assert 200e6 < measured.peak_bytes < 300e6


def test_a_failed_command_or_differing_results_stop_the_benchmark(tmp_path):
    with pytest.raises(SystemExit, match="exited with 3"):
        python(tmp_path, "-c", "raise SystemExit(3)")
    measured = python(tmp_path, "-c", "pass")
    for results in [(["Yes"], ["No"]), ([], [])]:
        with pytest.raises(SystemExit, match="differ"):
            Contest("", measured, measured, *results)


def test_predictions_are_scored_as_the_naive_script_scores_them(tmp_path):
    contest = data_jobs.predictions(tmp_path, 0.2)
    assert contest.our_result == contest.naive_result and len(contest.our_result) == 4


def test_diff_gives_the_changes_that_the_naive_script_finds(tmp_path):
    contest = data_jobs.diff(tmp_path, 0.2)
    assert contest.our_result == contest.naive_result != []


def test_swapping_keeps_every_clip_of_its_benchmark(tmp_path):
    assert data_jobs.data_swap(tmp_path, 2).our_result == {300: 4}


@pytest.mark.parametrize("shape", ["proportioned", "shallow"])
def test_a_seeded_omni_has_the_shares_of_work_of_the_real_one(shape):
    real, own = flops(SHAPES["full"]), flops(SHAPES[shape])
    assert [own[part] / own.total() for part in real] == pytest.approx(
        [n / real.total() for n in real.values()], abs=0.002
    )


def test_the_count_of_linear_work_agrees_with_the_weights_that_are_written(tmp_path):
    write_omni_model(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    linear = sum(own.numel() for name, own in weights.items() if ".model.layers." in name and own.ndim == 2)
    assert flops(SHAPES["narrow"])["linear layers"] == 2 * TOKENS * linear


def test_the_made_up_questions_are_as_many_as_daily_omnis():
    seconds, rows = daily_omni_like()
    assert (len(rows), len({row["video"] for row in rows}), seconds.count(60)) == (1197, 684, 309)
