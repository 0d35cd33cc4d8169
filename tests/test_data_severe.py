from support.made_up import write_json
from support.swapped_sets import by_topic, rows

from avconflict.harness.data.datasets import load_dataset
from avconflict.harness.datatools.severe import cut_severe


def test_the_severe_subset_keeps_far_conflicts_with_their_condition(tmp_path):
    def clip(video, matching, *things):
        asked = [
            ("Video-driven Audio Hallucination", "Is the {} making sound in the audio?"),
            ("Audio-driven Video Hallucination", "Is the {} visible in the video?"),
        ]
        found = [{"task": t, "text": w.format(x), "label": "No"} for (t, w), x in zip(asked, things, strict=False)]
        return [row | {"video_id": video} for row in [*found, {"task": "AV Matching", "text": "?", "label": matching}]]

    clips = [("far", "No", "dog", "car"), ("near", "No", "dog", "puppy"), ("half", "No", "dog")]
    source = write_json(tmp_path / "QA.json", [r for c in [*clips, ("agrees", "Yes", "dog", "car")] for r in clip(*c)])
    summary = str(cut_severe(source, tmp_path / "out", by_topic))
    original = load_dataset(str(source)).questions
    assert load_dataset(str(tmp_path / "out/QA.json")).questions == tuple(q for q in original if q.video == "far")
    assert "Always answering No scores 100.0%" in summary
    assert {row["clip"] for row in rows(tmp_path / "out/left_out.json")} == {"near", "half", "agrees"}
