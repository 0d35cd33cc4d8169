import json
import shutil
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.suite import command
from support.toned_clips import MEDIA, damage_late, write_clip

from avconflict.harness.data.datasets import Dataset, load_dataset
from avconflict.harness.data.questions import Question
from avconflict.harness.datatools.check import check
from avconflict.harness.datatools.check_report import as_json, as_text
from avconflict.harness.datatools.skew import Skew
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.media.inspection import probe


def dataset(path, *rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps([dict(zip(("video", "question", "answer", "task"), row, strict=False)) for row in rows]))
    return load_dataset(str(path))


def test_the_known_flaws_of_avhbench_are_found(public_data):
    findings = check([load_dataset(str(public_data / "avhbench" / name)) for name in ("QA.json", "AVH_val.json")])
    test, [overlap] = findings.files[0], findings.overlaps
    slices = test.skew.yes_no
    assert [slices[name].n for name in ("all", "agreement", "conflict", "unlabelled")] == [5302, 3250, 1660, 392]
    assert (test.rows, test.skew.captions, round(slices["conflict"].always_no, 3)) == (6408, 1106, 0.989)
    assert round(slices["Video-driven Audio Hallucination"].wording.score, 3) == 0.698
    assert Counter(repeat.contradictory for repeat in test.repeats) == {True: 2, False: 5}
    assert (overlap.shared_rows, overlap.rows) == (175, 205)
    assert test.media.problems == [f"{public_data}/avhbench/videos: no such folder, so 2,136 files are missing"]


@pytest.mark.parametrize(("labels", "guess"), [(["Yes", "No"], 0.5), (["one", "two", "three", "four"], 0)])
@given(data=st.data())
def test_the_wording_score_is_the_majority_of_the_other_clips(labels, guess, data):
    row = st.tuples(st.sampled_from("abcde"), st.sampled_from(["Why?", "why? ", "How?"]), st.sampled_from(labels))
    rows = data.draw(st.lists(row, min_size=1, max_size=25))
    right = 0
    for video, text, label in rows:
        votes = Counter(said for v, t, said in rows if v != video and t[0].lower() == text[0].lower())
        best = [said for said in votes if votes[said] == max(votes.values())]
        right += best.count(label) / len(best) if best else guess
    skew = Skew.of([Question("", video, "", text, label, "unlabelled") for video, text, label in rows])
    wording = (skew.yes_no | skew.open)["all"].wording
    assert wording.held_out == pytest.approx(right / len(rows))
    assert wording.score == pytest.approx(max(guess, right / len(rows)))
    best_rules = (max(Counter(said for _, t, said in rows if t[0].lower() == w).values(), default=0) for w in "wh")
    assert wording.ceiling == pytest.approx(sum(best_rules) / len(rows))


def test_a_balanced_task_neither_scores_below_a_coin_nor_hides_one_that_leaks(tmp_path):
    balanced = [(f"b{n}", "Same?", ["Yes", "No"][n % 2], "balanced") for n in range(4)]
    leaking = [(f"l{n}", ["Dog?", "Car?"][n % 2], ["Yes", "No"][n % 2], "leaking") for n in range(4)]
    slices = Skew.of(dataset(tmp_path / "q.json", *balanced, *leaking).questions).yes_no
    assert [slices[name].wording.score for name in ("balanced", "leaking", "all")] == [0.5, 1, 0.75]


def test_repeats_among_open_answers_and_hostile_text(tmp_path):
    rows = [
        ("a", "How many?", "two"),
        ("a", "how  many?", "Two"),
        ("\x1b[2Jb", "Which\x1b[31m?", "left"),
        ("\x1b[2Jb", "Which\x1b[31m?", "right\x07"),
        ("c", "Describe it.", "A dog barks.", "AV Captioning"),
        ("c", "Describe it.", "A dog is barking.", "AV Captioning"),
    ]
    findings = check([dataset(tmp_path / "q.json", *rows)], media=False)
    [file] = json.loads(as_json(findings))["files"]
    assert [(repeat["video"], repeat["contradictory"]) for repeat in file["repeats"]] == [
        ("\x1b[2Jb", True),
        ("a", False),
    ]
    assert file["skew"]["yes_no"] == {} and file["media"] is None
    assert file["skew"]["open"]["all"].items() >= {"n": 4, "most_common": "two", "most_common_share": 0.5}.items()
    assert as_text(findings).replace("\n", "").isprintable()


def test_a_mistyped_label_is_a_fault(tmp_path):
    rows = [("a", "Dog?", "Yes"), ("b", "Dog?", "No"), ("c", "Dog?", "Yse")]
    findings = check([dataset(tmp_path / "q.json", *rows)], media=False)
    assert findings.faults == ["a mistyped label"] and "row 3: the label 'Yse'" in as_text(findings)


def test_every_bad_file_is_listed_with_its_cause(tmp_path):
    causes = {
        "silent.mp4": "silent",
        "no_audio.mp4": "no audio track",
        "audio_only.m4a": "no video track",
        "truncated.webm": "truncated",
        "zero_bytes.mp4": "the file is empty",
    }
    assert probe(damage_late(write_clip(tmp_path / "videos/spoiled.mp4", 300, seconds=3)))
    good = ["plain.mp4", "cut_by_copy.mp4", "audio_late.mp4"]
    for name in [*causes, *good]:
        shutil.copy(MEDIA / name, tmp_path / "videos")
    causes |= {"spoiled.mp4": "damaged", "gone.mp4": "no such file"}
    media = check([dataset(tmp_path / "q.json", *((name, "Dog?", "No") for name in [*causes, *good]))]).files[0].media
    found = dict(problem.removeprefix(f"{tmp_path}/videos/").split(": ", 1) for problem in media.problems)
    assert found.keys() == causes.keys() and all(found[name].startswith(causes[name]) for name in causes)
    assert media.notes["the sound starts late"] == [str(tmp_path / "videos/audio_late.mp4")]


def test_a_file_needs_only_the_sense_that_is_taken_from_it(tmp_path, monkeypatch):
    files = {
        "apart": ClipFiles(MEDIA / "no_audio.mp4", MEDIA / "audio_only.m4a"),
        "unheard": ClipFiles(MEDIA / "silent.mp4", None),
        "wrong": ClipFiles(MEDIA / "audio_with_cover.m4a", None),
    }
    monkeypatch.setattr(Dataset, "clip_files", lambda self, video: files[video])
    media = check([dataset(tmp_path / "q.json", *((video, "Dog?", "No") for video in files))]).files[0].media
    assert (media.files, media.problems) == (4, [f"{MEDIA / 'audio_with_cover.m4a'}: no video track"])


def test_overlap_goes_by_content_where_the_clips_are_at_hand(tmp_path):
    for name, tone, picture in [("1", 300, 1), ("2", 400, 2), ("3", 500, 3), ("4", 900, 9)]:
        write_clip(tmp_path / f"train/videos/{name}.mp4", tone, picture=picture)
    for name, tone, picture in [("1", 600, 6), ("renamed", 400, 2), ("twin", 700, 3)]:
        write_clip(tmp_path / f"test/videos/{name}.mp4", tone, picture=picture)
    train = dataset(tmp_path / "train/q.json", *((video, "Dog?", "No") for video in "1234"))
    test = dataset(tmp_path / "test/q.json", *((video, "dog?", "No") for video in ("1", "renamed", "twin")))
    [overlap] = check([train, test]).overlaps
    assert (overlap.path, overlap.shared_rows, overlap.shared_clips) == (str(test.path), 1, ["renamed"])
    assert (overlap.shared_pictures, overlap.shared_sounds) == (["renamed", "twin"], ["renamed"])
    [by_id] = check([train, test], media=False).overlaps
    assert (by_id.shared_clips, by_id.shared_pictures) == (["1"], None)


def test_exit_statuses(tmp_path):
    dataset(tmp_path / "q.json", ("a", "Dog?", "No"))
    clean = command(tmp_path, "data", "check", "q.json", "--no-media")
    assert clean.status == 0 and "No faults found." in clean.output
    faulty = command(tmp_path, "data", "check", "q.json", "--json")
    assert faulty.status == 1 and json.loads(faulty.output)["faults"] == ["unusable media"]
    bad = command(tmp_path, "data", "check", "absent.json")
    assert bad.status == 2 and bad.output.startswith("error: absent.json")
