"""AVCD against its released algorithm: `python benchmarks/contrastive_decoding.py`."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from authors_loop import run_whole_tower
from measure import Asked, avhbench_spread, benchmark_model, both_kernels, engine, race, scratch_clips, timed, tokens
from torch import Tensor, nn
from transformers import AttentionInterface

from avconflict.harness.data.prompting import Prompt
from avconflict.harness.media.clip import Clip
from avconflict.harness.media.perturbations import Inputs
from avconflict.models.families.videollama2_qwen2 import VideoLlama2
from avconflict.models.hooks import attending_by
from avconflict.models.tokens import Modality

ALPHA, BETA, TAU = 0.5, 0.2, 0.6
DECODER = f"avcd:alpha={ALPHA},beta={BETA}"
KINDS = Modality.TEXT, Modality.VIDEO, Modality.AUDIO


def explicit_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, _: None, *, scaling: float, trace: dict, **__: Any
) -> tuple[Tensor, None]:
    key, value = (states.repeat_interleave(module.num_key_value_groups, 1) for states in (key, value))
    weights = (query @ key.mT * scaling + trace["causal"]).softmax(-1)
    if module.layer_idx < module.config.num_hidden_layers - 1:
        trace["last rows"].append(weights[0, :, -1].clone())
        if "span" in trace:
            weights = weights * ~((weights[:, :, -1] > trace["threshold"]) & trace["span"])[..., None]
    return (weights @ value).transpose(1, 2), None


def released_avcd(family: VideoLlama2, path: Path, prompt: Prompt) -> list[int]:
    """No cache, both encoders on each pass, explicit attention, and logits at every position."""
    senses = family.senses(Clip(path), Inputs(), None)
    pixels, filterbanks = senses["video"].read(), senses["audio"].read()
    ids, answer = family.question_ids(prompt.text, Inputs()), []

    def forward(**trace: Any) -> tuple[Tensor, Tensor, Tensor]:
        features = {"video": run_whole_tower(family, pixels), "audio": senses["audio"].encode(filterbanks)}
        prefix, text = family.prefix(features, Inputs()), family.text(ids + answer, range(len(ids + answer)))
        embeds = torch.cat([prefix.embeds, text.embeds])
        trace |= {"causal": torch.full((len(embeds),) * 2, -torch.inf).triu(1), "last rows": []}
        logits = family.model(inputs_embeds=embeds[None], use_cache=False, trace=trace).logits[0, -1]
        spans = torch.cat([prefix.modality.where(prefix.modality != Modality.TEXT, -1), text.modality])
        return logits, torch.stack(trace["last rows"]).mean(0), spans

    while len(answer) < prompt.max_new_tokens and not (answer and answer[-1] in family.end_tokens):
        scores, attention, spans = forward()
        if torch.distributions.Categorical(logits=scores).entropy() >= TAU:
            threshold = attention.quantile(0.5, dim=-1).mean()
            dominant = max(KINDS, key=lambda modality: attention[:, spans == modality].mean())
            first, second = (spans == modality for modality in KINDS if modality != dominant)
            one, other, both = (forward(span=span, threshold=threshold)[0] for span in (first, second, first | second))
            combined = (2 + 2 * ALPHA) * scores + one + other - 2 * ALPHA * both
            scores = combined.where(scores >= scores.max() + math.log(BETA), -torch.inf)
        answer.append(int(scores.argmax()))
    return answer


@torch.inference_mode()
def released(family: VideoLlama2, asked: Asked) -> list[list[int]]:
    AttentionInterface.register("explicit", explicit_attention)
    with attending_by("explicit", family.model.config):
        return [released_avcd(family, path, prompt) for path, prompt in asked]


if __name__ == "__main__":
    with scratch_clips(2) as (folder, clips):
        checkpoint, yes_no = benchmark_model(folder), avhbench_spread(clips)
        stock, ours = both_kernels(checkpoint)
        engine(ours, [checkpoint], yes_no[:1])

        def contest(title: str, asked: Asked) -> None:
            found = []
            race(
                title,
                {"released algorithm": lambda: released(stock, asked)},
                {
                    "engine, stock layers": lambda: tokens(engine(stock, [checkpoint], asked, [DECODER])),
                    "engine": lambda: found.extend(engine(ours, [checkpoint], asked, [DECODER])) or tokens(found),
                },
            )
            gated, steps = (sum(answer.decoding[key] for answer in found) for key in ("gated", "steps"))
            print(f"The gate skipped {gated} of {steps} steps", flush=True)

        contest(f"{len(yes_no)} Yes/No questions on {len(clips)} clips", yes_no)
        sweeps = [[f"avcd:alpha={0.5 * (n + 1)},beta={BETA}" for n in range(count)] for count in (1, 10)]
        one, ten = (timed(lambda d=decoders: engine(ours, [checkpoint], yes_no, d))[0] for decoders in sweeps)
        print(f"\nA sweep of 10 alphas costs {ten / one:.2f} times one", flush=True)
        stock.end_tokens = ours.end_tokens = ()
        contest("One answer of 30 tokens", [(clips[0], replace(yes_no[0][1], max_new_tokens=30))])
