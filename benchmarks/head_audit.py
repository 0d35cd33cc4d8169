"""The head audit against running inference again for each head: `python benchmarks/head_audit.py`.

The benchmark model has one head per layer, so its head stands in for each of the real model's 28.
"""

from functools import partial

import torch
from measure import avhbench_spread, benchmark_model, both_kernels, scratch_clips, timed
from tabulate import tabulate

from avconflict.harness.mechanism.heads import DEFAULT_SCREEN
from avconflict.harness.mechanism.probes import Probe, ProbedClip, decode_array
from avconflict.harness.media.clip import Clip
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.media.perturbations import Inputs
from avconflict.models.family import Family
from avconflict.models.probes import heads
from avconflict.models.probes.readout import Readout
from avconflict.models.probes.subject import Subject

LAYERS, HEADS_PER_LAYER = list(range(14, 28)), 28
HEADS = len(LAYERS) * HEADS_PER_LAYER
# At all positions, this many heads per layer are timed and the time scaled up. The naive side has fewer still.
TIMED_PER_LAYER = 3
NAIVE_LAYERS = (14, 20, 26)


def naive_gap(family: Family, clip: ProbedClip, layer: int, mean: str, text_only: bool) -> float:
    senses = family.senses(Clip(clip.files), Inputs(), None)
    prefix = family.prefix({name: sense.encode(sense.read()) for name, sense in senses.items()}, Inputs())
    ids = family.question_ids(clip.prompts[0], Inputs())
    embeds = torch.cat([prefix.embeds, family.text(ids, range(len(ids))).embeds])

    def ablate(_: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
        inputs[0][0, len(prefix) * text_only :] = torch.from_numpy(decode_array(mean))

    with family.layers[layer].self_attn.o_proj.register_forward_pre_hook(ablate):
        return float(Readout(family).gap(family.model(inputs_embeds=embeds[None], logits_to_keep=1).logits[0, -1]))


def audit(family: Family, clip: ProbedClip, mode: str) -> tuple[float, dict[int, float], dict[str, str]]:
    """Seconds for all heads, including their means; a gap per ablated layer; and the means."""
    subject, scope = Subject(family), {"layers": LAYERS, "text_only": mode == "text"}
    fixed, means = timed(partial(heads.means, subject, Probe("", (clip,), scope)))
    per_layer = {"all": TIMED_PER_LAYER, "text": HEADS_PER_LAYER, "screen": 2}[mode]
    chosen = [(layer, 0) for layer in LAYERS for _ in range(per_layer)]
    if mode == "screen":
        fixed += timed(partial(heads.screen, subject, Probe("", (clip,), scope, means)))[0]
        chosen = chosen[5 : 5 + DEFAULT_SCREEN]
    probe = Probe("", (clip,), {"heads": chosen, "text_only": mode == "text", "seed": None}, means)
    seconds, result = timed(partial(heads.ablations, subject, probe))
    gaps = {layer: readings[0][0] for (layer, _), readings in zip(chosen, result["ablated"], strict=True)}
    return fixed + seconds * (HEADS / len(chosen) if mode == "all" else 1), gaps, means


if __name__ == "__main__":
    with scratch_clips(1) as (folder, clips), torch.no_grad():
        clip = ProbedClip(ClipFiles.of(clips[0]), (avhbench_spread(clips)[0][1].text,))
        stock, ours = both_kernels(benchmark_model(folder))
        rows = []
        for mode in ("all", "text", "screen"):
            (same_kernels, _, _), (seconds, gaps, means) = audit(stock, clip, mode), audit(ours, clip, mode)
            layers = [layer for layer in NAIVE_LAYERS if layer in gaps]
            naive = [
                timed(partial(naive_gap, stock, clip, layer, means[str(layer)], mode == "text")) for layer in layers
            ]
            assert all(abs(gap - gaps[layer]) < 1e-4 for layer, (_, gap) in zip(layers, naive, strict=True))
            whole = HEADS * sum(each for each, _ in naive) / len(naive)
            rows.append(
                [mode, f"{whole:.0f}", f"{seconds:.1f}", f"{whole / seconds:.1f}x", f"{whole / same_kernels:.1f}x"]
            )
    print(tabulate(rows, [f"{HEADS} heads, one question", "Naive seconds", "Ours", "Ratio", "On stock layers"]))
