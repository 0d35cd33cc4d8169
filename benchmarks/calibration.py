"""Simulates the gate from 6 clips to AVHBench's size: `python benchmarks/calibration.py [TRIALS] [gate|intervals]`."""

import sys
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

import numpy as np
from avhbench_shape import CLIPS, avhbench_like_rows

from avconflict.harness.data.formats.plain import questions_from
from avconflict.harness.data.questions import ALL, MATCHING_TASK, SIGHT_TASK, SOUND_TASK, by_slice
from avconflict.harness.data.rows import Row
from avconflict.harness.results.gate import Gate
from avconflict.harness.results.items import Item, Slice
from avconflict.harness.results.verdict import Strictness
from avconflict.harness.stats.estimates import Estimate, clip_numbers
from avconflict.harness.tasks.yes_no.metrics import METRICS
from avconflict.harness.tasks.yes_no.task import YesNo

DIFFERING = 0.10
SIZES = (6, 12, 40, 200, CLIPS)
MIN_CLIPS = 200
# With fewer answers on one side than this, counts are too coarse for any interval to cover close to 95%.
MIN_RARER_OUTCOME = 20
OTHER = {"Yes": "No", "No": "Yes"}


def five_a_clip(clips: int) -> list[dict[str, str]]:
    """Both labels of both hallucination tasks, and the matching question. Odd clips conflict."""
    asked = [(task, label) for task in (SOUND_TASK, SIGHT_TASK) for label in OTHER]
    return [
        {"video_id": f"{clip:05}", "task": task, "text": f"{task} {label}?", "label": label}
        for clip in range(clips)
        for task, label in [*asked, (MATCHING_TASK, "No" if clip % 2 else "Yes")]
    ]


def gate_between(old: list[Item], new: list[Item], metrics: Collection[str] = YesNo.gated) -> Gate:
    """The real gate, without the intervals that a result would have."""
    parts = Slice(ALL, new).split(lambda question: question.slices)
    every = ((name, own) for name in parts for own in metrics)
    cells = {(name, own): METRICS[own] for name, own in every if METRICS[own].applies(name, parts[name].items)}
    return Gate(Slice(ALL, old), parts, cells, Strictness.tolerance)


class Simulation:
    """A Yes-leaning model that finds some clips harder than others, so that a clip's answers are correlated."""

    def __init__(
        self, rows: list[dict[str, str]] | None = None, seed: int = 0, metrics: Collection[str] = YesNo.gated
    ) -> None:
        self.metrics = metrics
        self.random = np.random.default_rng(seed)
        questions = questions_from([Row("", row) for row in rows or avhbench_like_rows()])
        self.right = [Item(**vars(question), answer=question.label) for question in questions]
        self.wrong = [replace(item, answer=OTHER[item.label]) for item in self.right]
        self.clips = clip_numbers([item.video for item in self.right])
        self.truth_yes = np.array([item.label == "Yes" for item in self.right])

    def items(self, is_right: np.ndarray) -> list[Item]:
        return [a if right else b for a, b, right in zip(self.right, self.wrong, is_right, strict=True)]

    def model(self) -> np.ndarray:
        ease = self.random.normal(size=self.clips.max() + 1)[self.clips]
        return ease + self.random.logistic(size=len(ease)) + np.where(self.truth_yes, 1.5, 0) > 0

    def gate_fails(self, accuracy_drop: float = 0, yes_shift: float = 0) -> set[str]:
        """The metrics that fail between two runs that differ in a tenth of their answers, by this much on average."""
        old, count = self.model(), len(self.clips)
        # Flips cluster: some clips are unsteady, and half of all flips go the way of their clip.
        unsteadiness = self.random.gamma(2, size=self.clips.max() + 1)[self.clips]
        # A shift in bias takes as many answers from each label, which leaves accuracy exactly as it was.
        pools = [self.truth_yes, ~self.truth_yes] if yes_shift else [np.ones(count)]
        chances = [unsteadiness * pool / (unsteadiness @ pool) for pool in pools]
        size = round(DIFFERING * count / len(pools))
        differing = np.concatenate([self.random.choice(count, size, False, chance) for chance in chances])
        by_clip = self.random.random(self.clips.max() + 1)[self.clips[differing]]
        luck = np.where(self.random.random(len(differing)) < 0.5, by_clip, self.random.random(len(differing)))
        breaks = ~self.truth_yes[differing] if yes_shift else luck < (1 + accuracy_drop / DIFFERING) / 2
        new = old.copy()
        old[differing], new[differing] = breaks, ~breaks
        return self.failing(old, new)

    def false_alarm(self, together: float) -> bool:
        return bool(self.failing(*self.equal_runs(together)))

    def equal_runs(self, together: float) -> tuple[np.ndarray, np.ndarray]:
        """Two runs that are equally good, at 50% to 95%. In the share `together` of clips, all answers flip as one."""
        accuracy = self.random.uniform(0.5, 0.95)
        luck = np.where(self._per_clip() < together, self._per_clip(), self.random.random(len(self.clips)))
        steady = self.random.random(len(luck)) < (accuracy - DIFFERING / 2) / (1 - DIFFERING)
        differs, breaks = luck < DIFFERING, luck < DIFFERING / 2
        return np.where(differs, breaks, steady), np.where(differs, ~breaks, steady)

    def catches_half(self, how: str) -> bool:
        """A drop of 50 points: by `chance` (from 55% to 95%, with flips both ways), or in half the answers or clips."""
        count = len(self.clips)
        if how == "chance":
            luck, accuracy = self.random.random(count), self.random.uniform(0.55, 0.95)
            old, fixed = luck < accuracy, luck > 1 - DIFFERING / 2
            return bool(self.failing(old, old & (luck > 0.5 + DIFFERING / 2) | fixed))
        units = {"answers": np.arange(count), "clips": self.clips}[how]
        return bool(self.failing(np.ones(count, bool), self.random.permutation(units.max() + 1)[units] % 2 == 1))

    def _per_clip(self) -> np.ndarray:
        return self.random.random(self.clips.max() + 1)[self.clips]

    def failing(self, old: np.ndarray, new: np.ndarray) -> set[str]:
        gate = gate_between(self.items(old), self.items(new), self.metrics)
        return {metric for name, metric in gate.cells if gate.fails(name, metric)}

    def coverage(self, trials: int, slices: set[str] | None = None) -> dict[tuple[str, str], float]:
        """Draws benchmarks of clips from one population, and counts the intervals that hold its true value."""
        population = self.items(self.model())
        by_clip = defaultdict(list)
        for clip, item in zip(self.clips, population, strict=True):
            by_clip[clip].append(item)
        large = {name for name, items in by_slice(population).items() if len({i.video for i in items}) >= MIN_CLIPS}
        truth = {
            cell: estimate.value
            for cell, estimate in _estimates(population, slices or large).items()
            if _is_countable(cell[1], estimate)
        }
        covered = defaultdict(list)
        for _ in range(trials):
            drawn = enumerate(self.random.integers(len(by_clip), size=len(by_clip)))
            sample = [replace(item, video=str(number)) for number, clip in drawn for item in by_clip[clip]]
            found = _estimates(sample, slices or large)
            for cell, value in truth.items():
                if found[cell].value is not None:
                    covered[cell].append(found[cell].low <= value <= found[cell].high)
        return {cell: float(np.mean(hits)) for cell, hits in covered.items()}


def _estimates(items: list[Item], names: set[str]) -> dict[tuple[str, str], Estimate]:
    slices = by_slice(items)
    parts = [Slice(name, slices[name]) for name in sorted(names)]
    return {(part.name, name): e for part in parts for name in METRICS if (e := METRICS[name].estimate(part))}


def _is_countable(metric: str, estimate: Estimate) -> bool:
    if estimate.value is None:
        return False
    is_share = metric not in ("d_prime", "criterion") and not metric.endswith("gap")
    return not is_share or min(estimate.value, 1 - estimate.value) * estimate.n >= MIN_RARER_OUTCOME


def print_gate(trials: int) -> None:
    print("Clips, trials; false alarms with none, half and all of the clips flipping as one, at five questions a clip")
    print("and then at AVHBench's spread; 50-point drops caught, by chance, in half the answers and in half the clips")
    for clips in SIZES:
        even, spread = Simulation(five_a_clip(clips)), Simulation(avhbench_like_rows(clips))
        # Large sets are slow, and never miss such a drop.
        count = max(1, trials // round(max(1, clips / 40) ** 0.5))
        shares = [[own.false_alarm(share) for _ in range(count)] for own in (even, spread) for share in (0, 0.5, 1)]
        drops = count if clips < 40 else max(1, count // 5)
        shares += [[even.catches_half(how) for _ in range(drops)] for how in ("chance", "answers", "clips")]
        print(clips, f"{count}/{drops}", *(f"{np.mean(share):.1%}" for share in shares), sep=" | ", flush=True)
    simulation, trials = Simulation(), max(1, trials // 2)
    for title, changes, wanted in [
        ("False alarms", {}, None),
        ("2-point drops caught", {"accuracy_drop": 0.02}, None),
        ("10-point Yes-rate shifts caught by yes_rate", {"yes_shift": DIFFERING}, "yes_rate"),
    ]:
        failed = [simulation.gate_fails(**changes) for _ in range(trials)]
        print(f"{title}: {sum(wanted in f if wanted else bool(f) for f in failed)} of {trials}", flush=True)


def print_intervals(trials: int) -> None:
    by_metric = defaultdict(list)
    for (name, metric), share in Simulation().coverage(trials).items():
        by_metric[metric].append(share)
        if not 0.93 <= share <= 0.97:
            print(f"Outside 93% to 97%: {metric} on {name}, {share:.1%}")
    for metric, shares in by_metric.items():
        print(f"Coverage of {metric}: {min(shares):.1%} to {max(shares):.1%} over {len(shares)} slices")


if __name__ == "__main__":
    for part in sys.argv[2:] or ("gate", "intervals"):
        {"gate": print_gate, "intervals": print_intervals}[part](int(sys.argv[1]) if len(sys.argv) > 1 else 2000)
