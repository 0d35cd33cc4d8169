import pytest
from support.made_up import write_json
from support.swapped_sets import (
    no_embedder,
    one_core,  # noqa: F401
)

from avconflict.harness.base.errors import InputError
from avconflict.harness.datatools.labelled import read_labelled
from avconflict.harness.datatools.swap import swap


def test_tables_and_folders_as_people_keep_them(tmp_path):
    (tmp_path / "t.csv").write_text("File Name;Category;Audio swapped\nb;dog_bark;FALSE\na;Dog bark;\nc;car;TRUE\n")
    labelled, left_out = read_labelled(tmp_path / "t.csv", None)
    assert [(clip.name, clip.kind) for clip in labelled] == [("a", "dog bark"), ("b", "dog bark")]
    assert [clip.clip for clip in left_out] == ["c"]
    (tmp_path / "007.mp4").touch()
    [padded], _ = read_labelled(write_json(tmp_path / "t.json", [{"video": 7, "class": "dog"}]), None)
    assert padded.path == tmp_path / "007.mp4"
    for name in ("train/dog/1.mp4", "Test/car/2.mp4", "train/dog/.DS_Store"):
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "set" / name).touch()
    (tmp_path / "set/train/dog/loop").symlink_to(tmp_path / "set")
    labelled, _ = read_labelled(tmp_path / "set", None)
    assert [(clip.split, clip.kind) for clip in labelled] == [("test", "car"), ("train", "dog")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("video,class\na,dog\nb,\n", "line 3: `class` is missing"),
        ("video,class\na,7\n", "line 2: .*must be a name"),
        ("video,text,label\na,Is it?,Yes\n", "--severe"),
        ("video,class,split\na,dog,../x\n", "cannot name a question file"),
        ("video,class,split\na,dog,sources\n", "cannot name a question file"),
        ("video,class,split\na,dog,test\nb,car,\n", "line 3: `split` is missing"),
        ("video,class,audio_swapped\na,dog,maybe\n", "true or false"),
        ("video,class\na,dog\nb,car\n", "no two clips.*2: no such file"),
    ],
)
def test_a_bad_table_gets_its_cause_and_leaves_nothing(text, cause, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=f"(?s)t.csv.*{cause}"):
        swap(tmp_path / "t.csv", tmp_path / "out", no_embedder)
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]
