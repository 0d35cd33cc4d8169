"""What a training run says when it starts and when it ends."""

import math
import shlex
from collections.abc import Iterator

from tabulate import tabulate

from avconflict.harness.base.text import counted, escaped, listed

from .counterfactuals import RATES, SAMPLES
from .kept import best_step, checkpoint_folder, validations
from .plan import Plan

COLUMNS = {
    "accuracy": "As recorded",
    "accuracy_swap": "Sound swapped",
    "accuracy_mute": "In silence",
    "accuracy_blank": "In the dark",
    "balanced_accuracy": "Balanced",
}
ROWS_SHOWN = 12
SAMPLES_COUNTED = 1000


def opening(plan: Plan, resumed_at: int) -> str:
    questions = counted(sum(len(clip.exchanges) for clip in plan.training), "question")
    held_out = f", and holding out {len(plan.held_out):,}" if plan.held_out else ""
    steps = f"{counted(plan.schedule.steps, 'step')} of {counted(plan.recipe.batch_size, 'clip')}"
    resumed = f", resuming after step {resumed_at:,}" if resumed_at else ""
    first = f"Training on {counted(len(plan.training), 'clip')} with {questions}{held_out}: {steps}{resumed}."
    return "\n".join([first, *_shares(plan), *(f"* {remark}." for remark in plan.remarks)])


def _shares(plan: Plan) -> Iterator[str]:
    """As they are drawn, since the data may not allow the rates that were asked for."""
    recipe = plan.recipe
    steps = range(min(plan.schedule.steps, math.ceil(SAMPLES_COUNTED / recipe.batch_size)))
    samples = [sample for step in steps for sample in plan.schedule.batch(step)]
    whole = [sample for sample in samples if not sample.emptied]
    shares = [
        f"{sum(sample.emptied == sense for sample in samples) / len(samples):.0%} are {SAMPLES[rate]}"
        for sense, rate in RATES.items()
        if getattr(recipe, rate)
    ]
    sentences = [f"Of the samples, {listed(shares)}."] if shares else []
    if recipe.swap_rate and whole:
        classes = {clip.sound_class for clip in plan.training} - {None}
        how = f", with sounds re-paired among {len(classes):,} classes" if len(classes) > 1 else ""
        among = "rest" if shares else "samples"
        sentences.append(f"Of the {among}, {sum(sample.conflicts for sample in whole) / len(whole):.0%} conflict{how}.")
    if sentences:
        yield " ".join(sentences)


def closing(plan: Plan) -> str:
    out, options = plan.stage.out, plan.stage.options
    settings = [
        f"--av-{name.replace('_', '-')}={value}"
        for name in plan.input_settings
        if (value := getattr(options, name)) is not None
    ]
    scored = validations(out)
    best = best_step(scored) if scored else None
    model = checkpoint_folder(out, best) if best else out
    advice = "Evaluate it with " + escaped(shlex.join([f"--av-model={model}", *settings]))
    if not best:
        return f"Done. {advice}"
    steps = list(scored)
    shown = sorted({best, *steps[:: -(len(steps) // -ROWS_SHOWN)], steps[-1]})
    names = [name for name in COLUMNS if name in scored[best]]
    rows = [
        [f"{step:,}", f"{scored[step]['loss']:.3f}", *(f"{100 * scored[step][name]:.1f}" for name in names)]
        for step in shown
    ]
    table = tabulate(rows, ["Step", "Loss", *map(COLUMNS.__getitem__, names)], disable_numparse=True, stralign="right")
    measure = "balanced accuracy" if "balanced_accuracy" in names else "its loss"
    title = f"On {counted(len(plan.held_out), 'held-out clip')}" + " (% right)" * bool(names)
    title += f", {len(shown)} of {len(steps):,} checkpoints" * (len(shown) < len(steps))
    verdict = f"Step {best:,} is the best, by {measure}." if len(steps) > 1 else "Done."
    key = "\nBalanced is the mean over the kinds of right answer: Yes, No and a letter." * bool(names)
    return f"\n{title}\n{table}{key}\n\n{verdict} {advice}"
