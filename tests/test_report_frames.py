"""The frames that the report shows of each clip."""

import shutil

from support.reports import DEMO_CLIP, strip_unless_it_hangs

from avconflict.harness.report import frames


def test_a_hanging_decoder_costs_only_its_own_frames(tmp_path, monkeypatch):
    paths = [shutil.copyfile(DEMO_CLIP, tmp_path / f"{name}.mp4") for name in ("hangs", "fine")]
    monkeypatch.setattr(frames, "CLIPS_AT_ONCE", 1)
    monkeypatch.setattr(frames, "_strip", strip_unless_it_hangs)
    strips = frames.frame_strips(paths)
    assert list(strips) == paths[1:] and strips[paths[1]].startswith("data:image/jpeg")


def test_frames_end_when_their_time_is_spent(monkeypatch):
    monkeypatch.setattr(frames, "TOTAL_SECONDS", 0)
    assert frames.frame_strips([DEMO_CLIP] * 50) == {}
