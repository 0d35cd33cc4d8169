"""What is wrong with a model on one task, in a sentence. Each rule needs its figure's interval behind it."""

from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from ...base.text import percent
from ...data.questions import ALL
from ...data.reading import NO, YES
from ...data.senses import OTHER, claimed_sense
from ...results.display import NUMBER, PERCENT, POINTS, Unit
from ...results.gate import ALPHA
from ...results.items import Slice
from ...results.metric import Metric
from ...stats.estimates import UNDEFINED, Estimate
from ...stats.paired import Paired
from .metrics import METRICS

# Smaller differences are seldom what holds a model back.
WORTH_SAYING = 0.05
CAN_TELL = 0.7
LEANS_FROM = 0.15
FEWEST_CONTESTED = 10
MANY_UNREAD = 0.2
ABOUT = {"sound": "sound", "picture": "sight"}


@dataclass(frozen=True)
class Diagnosis:
    text: str
    shared: str
    """What is said of several models that have it, before each one's `figure`."""
    figure: float
    unit: Unit = PERCENT


def diagnosis(part: Slice) -> Diagnosis:
    """The first cause that holds, from the most specific."""
    if (unread := part.counts["unparsed"] / part.counts["n"]) >= MANY_UNREAD:
        rest = [item.is_right for item in part.items if item.reading]
        text = f"{unread:.0%} of its answers do not read as yes or no"
        text += f"; it is right on {percent(fmean(rest))} of the rest" if rest else ""
        return Diagnosis(text, "many answers do not read as yes or no", unread)
    rules = _follows_the_other_sense, _ranks_by_the_other_sense, _by_confidence, _worse_under_conflict
    return next(filter(None, (rule(part) for rule in rules)), None) or _by_answers(part)


def _followed(part: Slice) -> tuple[Estimate, Diagnosis] | None:
    """Where both labels are among them, since with one a bias looks the same."""
    items = [item for item in part.items if item.contested]
    senses, says_yes = {claimed_sense(item) for item in items}, sum(item.label == YES for item in items)
    if len(senses) != 1 or min(says_yes, len(items) - says_yes) < max(FEWEST_CONTESTED, len(items)) / 3:
        return None
    sense = senses.pop() or "sound"
    share = Metric("", lambda item: item.reading is not None and not item.is_right).estimate(Slice("", items))
    assert share
    follow = f"answers about {ABOUT[sense]} follow the {OTHER[sense]}"
    text, shared = f"on conflicting clips, {share.value:.0%} of its {follow}", f"some {follow} under conflict"
    return share, Diagnosis(text, shared, share.value or 0, replace(PERCENT, decimals=0))


def _follows_the_other_sense(part: Slice) -> Diagnosis | None:
    followed = _followed(part)
    return followed[1] if followed and (followed[0].low or 0) > 0.5 else None


def _ranks_by_the_other_sense(part: Slice) -> Diagnosis | None:
    """A lean to one label can hide this from the answers, and one AUROC over both conditions hides it too."""
    sense, *others = {claimed_sense(item) for item in part.items}
    if others or not sense or not any(item.contested for item in part.items):
        return None
    halves = ([item for item in part.items if item.condition == name] for name in ("agreement", "conflict"))
    agreeing, conflicting = (
        (METRICS["auroc"].estimate(Slice("", items)) if items else None) or UNDEFINED for items in halves
    )
    if conflicting.high is None or not conflicting.high < 0.5 < (agreeing.low or 0):
        return None
    follows = f"about {ABOUT[sense]} follows the {OTHER[sense]}"
    text = (
        f"its confidence {follows}: AUROC is {agreeing.value:.2f} where the senses agree, and {conflicting.value:.2f} "
        f"where they conflict{_lean(part)}"
    )
    return Diagnosis(text, f"their confidence {follows} (AUROC under conflict)", conflicting.value or 0, NUMBER)


def _by_confidence(part: Slice) -> Diagnosis | None:
    area, tuned = (part.metrics.get(name, UNDEFINED) for name in ("auroc", "accuracy_at_threshold"))
    if area.value is None or area.low is None or area.high is None:
        return None
    if area.high < 0.5 < (part.balanced_accuracy.low or 0):
        text = f"{_by_answers(part).text}, but its p_yes contradicts its answers (AUROC {area.value:.2f})"
        return Diagnosis(text, "their p_yes contradicts their answers (AUROC)", area.value, NUMBER)
    if area.high < 0.5:
        text = f"it is misled (AUROC {area.value:.2f}): it is surer of Yes where the truth is No"
        return Diagnosis(text, "these are misled, being surer of Yes where the truth is No (AUROC)", area.value, NUMBER)
    if area.value >= CAN_TELL and area.low > 0.5 and tuned.value is not None:
        as_answered, if_tuned = (METRICS[name].values(part) for name in ("accuracy", "accuracy_at_threshold"))
        gain = Paired(as_answered, if_tuned, np.ones(tuned.n), part.clips)
        if gain.change >= WORTH_SAYING and gain.p_rose <= ALPHA:
            text = (
                f"it can tell (AUROC {area.value:.2f}), but its threshold is off: it is right on {percent(gain.old)}, "
                f"and would be on {percent(gain.new)} with one chosen on other clips{_lean(part)}"
            )
            return Diagnosis(
                text, "these can tell, but their threshold is off, and a better one would gain", gain.change, POINTS
            )
    return None


def _worse_under_conflict(part: Slice) -> Diagnosis | None:
    gap = METRICS["matched_conflict_gap"].estimate(replace(part, name=ALL))
    if not gap or (gap.low or 0) <= 0 or (gap.value or 0) < WORTH_SAYING:
        return None
    agreeing, conflicting = (
        [i.is_right for i in part.items if i.condition == name] for name in ("agreement", "conflict")
    )
    if followed := _followed(part):
        return replace(
            followed[1], text=f"it is right on {percent(fmean(agreeing))} of agreeing clips; {followed[1].text}"
        )
    text = (
        f"it is right on {percent(fmean(agreeing))} of agreeing clips and {percent(fmean(conflicting))} of conflicting "
        f"ones; like for like, the gap is {PERCENT.interval(gap, signed=True)} points"
    )
    return Diagnosis(text, "these are worse under conflict, like for like, by", gap.value or 0, POINTS)


def _leans_to(part: Slice) -> str | None:
    said, truth = part.yes_rate.value, part.counts["truth_yes"] / part.counts["n"]
    return None if said is None or abs(said - truth) < LEANS_FROM else YES if said > truth else NO


def _lean(part: Slice) -> str:
    if not (label := _leans_to(part)):
        return ""
    truth = part.counts["truth_yes"] / part.counts["n"]
    return f"; it leans to {label}, with {part.yes_rate.value:.0%} Yes where {truth:.0%} is right"


def _by_answers(part: Slice) -> Diagnosis:
    balanced = part.balanced_accuracy
    if balanced.low is None or balanced.high is None:
        caveat = "with only one label a bias scores as skill does"
        text = f"it is right on {percent(part.accuracy.value)}, but {caveat}"
        return Diagnosis(text, f"{caveat}, and accuracy is", part.accuracy.value or 0)
    leans = f" lean to {label} and" if (label := _leans_to(part)) else ""
    one, many, skill = "is", "are", "worse than chance" if balanced.high < 0.5 else "not clearly better than chance"
    if balanced.low > 0.5:
        one, many, skill = "tells", "tell", "Yes from No"
    shown = PERCENT.interval(balanced)
    text = f"it {one} {skill} (balanced accuracy {shown.text}% {shown.aside}){_lean(part)}"
    return Diagnosis(text, f"these{leans} {many} {skill} (balanced accuracy)", balanced.value or 0)
