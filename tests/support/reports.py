"""Stored results to report on, and text that means something to some program."""

import shutil

from support.made_up import OTHER, dataset, question_rows, run
from support.suite import DEMO_VIDEOS

from avconflict.harness.base.options import Options
from avconflict.harness.report import frames
from avconflict.harness.stored import report_on

AWKWARD = "=1+1 </script><script>document.title='ran'</script><img src=x> a|b 5% $x^$ \\ `` ``` *c* \x1b[2J\nnext 犬"
SPELLED = AWKWARD.replace("\x1b", "\\x1b").replace("\n", "\\n")
CLIPS = 40
DEMO_CLIP = min(DEMO_VIDEOS.iterdir())


def worse(question):
    """Wrong about the sound of the 20 conflicting clips, unparsed twice, and wordier on clip 2."""
    if question.video == "00000" and "seen" in question.text:
        return AWKWARD
    if question.video == "00002":
        return f"{question.label}, surely."
    return OTHER[question.label] if "heard" in question.text and question.condition == "conflict" else question.label


def store(folder, result):
    path = folder / result.dataset / result.model / f"{result.key[2]}.json"
    result.save(path)
    return path


def regression(folder):
    """`ckpt` got worse, and `steady` still says No. Clip 1 plays, clip 3 is damaged, and the rest are missing."""
    data = dataset(question_rows(CLIPS))
    for side, answer in [("old", lambda question: question.label), ("new", worse)]:
        store(folder / side, run(data, answer, name="ckpt"))
        store(folder / side, run(data, lambda question: "No", name="steady"))
    videos = folder / "my #1 clips?%20"
    videos.mkdir()
    shutil.copy(DEMO_CLIP, videos / "00001.mp4")
    (videos / "00003.mp4").write_bytes(DEMO_CLIP.read_bytes()[:3000])
    return videos


def report(results, baselines=None, data=(), videos=None, **outputs):
    """What `avconflict report` prints."""
    return "\n".join(
        report_on([results], Options(data=tuple(map(str, data)), baselines=baselines, videos=videos, **outputs))
    )


def strip_unless_it_hangs(task, placement):
    """Runs in the decoding process, where it makes one clip's decoder hang."""
    import time

    from avconflict.harness.media.clip import Clip

    if task[0].stem == "hangs":
        frames.CLIP_SECONDS = 0.2
        Clip.even_frames = lambda *_: time.sleep(3600)
    return frames._strip(task, placement)
