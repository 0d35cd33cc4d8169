"""The engine against loops that take one question at a time: `python benchmarks/answering.py`."""

from authors_loop import authors_loop, stock_generate
from measure import avhbench_spread, benchmark_model, both_kernels, engine, race, scratch_clips, tokens

from avconflict.harness.model.checkpoints import BUILT_IN, find_checkpoint


def mini() -> None:
    variants = [find_checkpoint(name) for name in BUILT_IN]
    stock, ours = both_kernels(variants[0])
    with scratch_clips(13) as (_, clips):
        asked = avhbench_spread(clips)
        for family in (stock, ours):
            engine(family, variants, asked[:1])
        for title, chosen in [("mini-actc", variants[1:2]), ("The four mini variants", variants)]:
            race(
                f"{title}: {len(asked)} questions on {len(clips)} clips",
                {
                    "stock generate": lambda c=chosen: [
                        t for one in c for t in stock_generate(stock, asked, one.variant)
                    ]
                },
                {
                    "engine, stock layers": lambda c=chosen: tokens(engine(stock, c, asked)),
                    "engine": lambda c=chosen: tokens(engine(ours, c, asked)),
                },
            )


def videollama2() -> None:
    with scratch_clips(11) as (folder, clips):
        checkpoint, asked = benchmark_model(folder), avhbench_spread(clips)
        stock, ours = both_kernels(checkpoint)
        for family in (stock, ours):
            engine(family, [checkpoint], asked[:1])
        race(
            f"The benchmark VideoLLaMA2: {len(asked)} questions on {len(clips)} clips",
            {
                "authors' loop": lambda: authors_loop(stock, asked),
                "stock generate": lambda: stock_generate(stock, asked),
            },
            {
                "engine, stock layers": lambda: tokens(engine(stock, [checkpoint], asked)),
                "engine": lambda: tokens(engine(ours, [checkpoint], asked)),
            },
        )


if __name__ == "__main__":
    mini()
    videollama2()
