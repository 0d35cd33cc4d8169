"""Made-up questions with Daily-Omni's size and spread, for benchmarks that cannot ship the real ones."""

from random import Random

from avhbench_shape import THINGS

SIZE = 640, 360
# By seconds: how many clips have 1, 2, ... questions.
SPREAD = {30: (191, 119, 46, 15, 4), 60: (149, 99, 45, 12, 4)}
CLIPS = sum(map(sum, SPREAD.values()))
QUESTIONS = sum(count * clips for spread in SPREAD.values() for count, clips in enumerate(spread, 1))


def daily_omni_like(clips: int = CLIPS) -> tuple[list[int], list[dict]]:
    """Each clip's seconds, and the rows. A smaller set takes evenly spaced clips of the whole."""
    random = Random(0)
    kinds = [(seconds, n) for seconds, spread in SPREAD.items() for n, own in enumerate(spread, 1) for _ in range(own)]
    kinds = [kinds[int((clip + 0.5) * CLIPS / clips)] for clip in range(clips)]
    rows = [
        {
            "video": f"{clip:05}",
            "question": f"What was shown immediately after the sound of the {thing} was heard for the first time?",
            "options": [f"A close view of the {own}, with text" for own in random.sample(THINGS, 4)],
            "answer": random.choice("ABCD"),
        }
        for clip, (_, count) in enumerate(kinds)
        for thing in random.sample(THINGS, count)
    ]
    return [seconds for seconds, _ in kinds], rows
