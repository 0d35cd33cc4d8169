"""The benchmarks' own checks. Nothing here asserts a speed."""

import data_jobs
import pytest
from processes import Contest, python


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
