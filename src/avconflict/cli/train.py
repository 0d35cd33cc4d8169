import atexit
import gc
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from avconflict.harness.base.allocation import rare_collections
from avconflict.harness.base.options import BUDGET, Options

from .shared_options import errors_in_own_flags, path_option, with_options


@with_options(
    *("videos", "cache", "dtype", "frames"),
    *(name for name in BUDGET if name != "makers_inputs"),
    *("system_prompt", "suffix", "qa_suffix", "template"),
)
@errors_in_own_flags()
def train(
    options: Options,
    stage: Annotated[Literal["lora", "dpo", "actc", "tati", "amd"], typer.Argument(metavar="METHOD")],
    data: Annotated[Path, path_option("FILE", "A question file, or `video` with `conversations`")],
    out: Annotated[Path, path_option("DIR", "A new folder, or that of an unfinished run to resume")],
    model: Annotated[str, Option(metavar="SPEC", help="A base model, or an earlier run's folder")] = "mini",
    sources: Annotated[Path | None, path_option("FILE", "Each clip's picture and sound class")] = None,
    swap_rate: Annotated[float | None, Option(help="Re-pair sounds, so that this share of samples conflict")] = None,
    mute_rate: Annotated[float | None, Option(help="The share of samples that are silent")] = None,
    blank_rate: Annotated[float | None, Option(help="The share of samples that are black")] = None,
    dpo_beta: Annotated[float | None, Option(help="DPO: how closely it keeps to the starting model")] = None,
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
    save_every: Annotated[int | None, Option(help="Steps between validations and checkpoints")] = None,
    seed: int | None = None,
) -> None:
    """Train a LoRA adapter: by lora or dpo on counterfactuals, or as one of the paper's stages (actc, tati, amd)."""
    arguments = dict(locals())
    with rare_collections():
        from avconflict.training.plan import Stage
        from avconflict.training.recipe import Recipe
        from avconflict.training.stages import train as run
    atexit.register(gc.freeze)  # Or Python walks all of torch several times more before it exits.

    settings = {name: value for name, value in arguments.items() if name in Recipe.model_fields}
    run(Stage(stage, data, out, model, sources, recipe, settings, options), typer.echo)
