"""Made-up questions with AVHBench's size and spread, for benchmarks that cannot ship the real ones."""

from random import Random

from avconflict.harness.data.questions import MATCHING_TASK, SIGHT_TASK, SOUND_TASK

CLIPS = 2092
# Per condition: the share of its hallucination questions whose truth is Yes,
# and how many of its clips have 0, 1, 2, ... of them.
CONDITIONS = {
    "agreement": (0.564, (105, 177, 230, 191, 122, 78, 23, 10, 2)),
    "conflict": (0.025, (700, 14, 12, 165, 46, 1)),
    "unlabelled": (1.0, (0, 96, 82, 23, 12, 3)),
}
SOUND_SHARE = 2290 / (2290 + 1136)
THINGS = ("dog", "car", "rain", "bird", "bell", "clock", "man in red", "acoustic guitar", "crowd", "train", "wind")


def avhbench_like_rows(clips: int = CLIPS, seed: int = 0) -> list[dict[str, str]]:
    """A smaller set takes evenly spaced clips of the whole, so that it keeps the questions per clip."""
    random = Random(seed)
    kinds = [
        (count, condition, share_yes)
        for condition, (share_yes, spread) in CONDITIONS.items()
        for count, how_many in enumerate(spread)
        for _ in range(how_many)
    ]
    kinds.sort(key=lambda kind: kind[0] + (kind[1] != "unlabelled"))
    rows = []
    for clip in range(clips):
        count, condition, share_yes = kinds[int((clip + 0.5) * CLIPS / clips)]
        asked = []
        if condition != "unlabelled":
            text = "Are the contexts of audio and visual content matching?"
            asked.append((MATCHING_TASK, text, condition == "agreement"))
        for thing in random.sample(THINGS, count):
            sound = SOUND_TASK, f"Is the {thing} making sound in the audio?"
            sight = SIGHT_TASK, f"Is the {thing} visible in the video?"
            asked.append((*(sound if random.random() < SOUND_SHARE else sight), random.random() < share_yes))
        rows += [
            {"video_id": f"{clip:05}", "task": task, "text": text, "label": "Yes" if truth else "No"}
            for task, text, truth in asked
        ]
    return rows
