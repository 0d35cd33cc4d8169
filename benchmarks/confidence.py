"""What p_yes adds to the main job: `python benchmarks/confidence.py`.

It is far less than two runs differ by, so the functions that give it are timed inside one run, whole.
"""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from measure import engine, timed

from avconflict.harness.data.datasets import load_dataset
from avconflict.harness.data.prompting import Prompting
from avconflict.harness.data.questions import by_slice
from avconflict.harness.model.checkpoints import BUILT_IN, find_checkpoint
from avconflict.harness.results.items import Item, Slice
from avconflict.harness.tasks.yes_no.metrics import METRICS
from avconflict.models import engine as generation
from avconflict.models.loading import load_family

spent: Counter[str] = Counter()


def clocked(function: Callable) -> Callable:
    def run(*arguments):
        start = time.perf_counter()
        result = function(*arguments)
        spent[function.__name__] += time.perf_counter() - start
        return result

    return run


def main() -> None:
    demo, variants = load_dataset("demo"), [find_checkpoint(name) for name in BUILT_IN]
    questions = demo.yes_no_rows()
    asked = [(demo.clip_files(own.video).whole, Prompting().prompt(own.text, yes_no=True)) for own in questions]
    generation._best_tokens, generation._extend = clocked(generation._best_tokens), clocked(generation._extend)
    family = load_family(variants[0].base, "float32", ["cpu"])
    seconds, answers = timed(lambda: engine(family, variants, asked))
    for start in range(0, len(answers), len(questions)):
        pairs = zip(questions, answers[start:], strict=False)
        items = [replace(Item(**vars(own)), answer=answer.text, p_yes=answer.p_yes) for own, answer in pairs]
        for part in (Slice(*named) for named in by_slice(items).items()):
            for name in ("auroc", "accuracy_at_threshold", "calibration_error"):
                clocked(METRICS[name].estimate)(part)
    print(f"{len(answers):,} answers in {seconds:.1f} s; p_yes takes at most {spent.total() / seconds:.1%}: {spent}")


if __name__ == "__main__":
    main()
