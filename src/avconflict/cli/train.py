import os
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from avconflict.harness.base.options import Options

from .shared_options import with_options


@with_options("videos", "cache", "dtype")
def train(
    options: Options,
    stage: Annotated[Literal["actc", "tati", "amd"], typer.Argument()],
    data: Annotated[Path, Option(metavar="FILE", help="AVHBench's rows, or `video` with `conversations`")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder, or that of an unfinished run to resume")],
    model: Annotated[str, Option(metavar="SPEC", help="A base model, or the previous stage's folder")] = "mini",
    sources: Annotated[Path | None, Option(metavar="FILE", help="Each clip's picture and sound class")] = None,
    swap_rate: Annotated[float | None, Option(help="Re-pair sounds, so that this share of samples conflict")] = None,
    recipe: Annotated[str | None, Option(metavar="FILE", help="Settings as TOML, or `paper`")] = None,
    steps: Annotated[int | None, Option(help="Optimizer steps")] = None,
    epochs: Annotated[float | None, Option(help="Passes over the clips, instead of --steps")] = None,
    batch_size: Annotated[int | None, Option(help="Clips per step, over all processes")] = None,
    micro_batch_size: Annotated[int | None, Option(help="Clips per forward pass")] = None,
    learning_rate: Annotated[float | None, Option(help="Of LoRA and the time embedding")] = None,
    projector_learning_rate: float | None = None,
    lora_rank: int | None = None,
    lora_alpha: int | None = None,
    align_steps: Annotated[int | None, Option(help="Steps that first fit the projectors to the class words")] = None,
    tati_form: Annotated[str | None, Option(help="paired (the paper's 1:1) or full (ACTC's token count)")] = None,
    time_steps: int | None = None,
    p_mask: Annotated[float | None, Option(help="AMD: the share of samples that lose a modality")] = None,
    validation_share: Annotated[float | None, Option(help="The share of clips held out and scored")] = None,
    gradient_checkpointing: bool | None = None,
    save_every: Annotated[int | None, Option(help="Steps between validations and saved states")] = None,
    seed: int | None = None,
) -> None:
    """Train one of the paper's stages as a LoRA variant, which --av-model DIR then loads."""
    arguments = dict(locals())
    from avconflict.harness.base.text import escaped
    from avconflict.training.recipe import Recipe
    from avconflict.training.stages import Stage
    from avconflict.training.stages import train as run

    settings = {name: value for name, value in arguments.items() if name in Recipe.model_fields}
    record = run(
        Stage(stage, data, out, model, options.videos, sources, recipe, settings, options.cache, options.dtype)
    )
    if os.environ.get("RANK", "0") == "0":
        for name, value in record.validation.items():
            print(f"validation {escaped(name)}: {value}")
        print(f"Trained on {record.data['clips']:,} clips. Evaluate it with --av-model {out}")
