"""Plain loops that answer one question at a time and share nothing, to time the engine against.

Each takes a loaded family and (clip, prompt) pairs, and returns each answer's token ids, the end token included.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from avconflict.harness.data.prompting import Prompt
from avconflict.harness.media.clip import Clip
from avconflict.harness.media.perturbations import Inputs
from avconflict.models.families.videollama2_qwen2 import VideoLlama2
from avconflict.models.projector_family import ProjectorFamily

Questions = Iterable[tuple[Path, Prompt]]


@torch.inference_mode()
def authors_loop(family: VideoLlama2, questions: Questions) -> list[list[int]]:
    """As VideoLLaMA2's own code works: both whole towers, logits at every position, then cached steps."""
    family.use(None)
    answers = []
    for path, prompt in questions:
        senses = family.senses(Clip(path), Inputs(), None)
        features = {"video": run_whole_tower(family, senses.pop("video").read())}
        features |= {name: sense.encode(sense.read()) for name, sense in senses.items()}
        output = family.model(inputs_embeds=prompt_embeds(family, features, prompt), use_cache=True)
        tokens = [int(output.logits[0, -1].argmax())]
        while tokens[-1] not in family.end_tokens and len(tokens) < prompt.max_new_tokens:
            last = torch.tensor([tokens[-1:]], device=family.device)
            output = family.model(input_ids=last, cache=output.cache, use_cache=True)
            tokens.append(int(output.logits[0, -1].argmax()))
        answers.append(tokens)
    return answers


@torch.inference_mode()
def stock_generate(family: ProjectorFamily, questions: Questions, variant: Path | None = None) -> list[list[int]]:
    """transformers' `generate`, on towers that stop where ours do."""
    family.use(variant)
    answers = []
    for path, prompt in questions:
        senses = family.senses(Clip(path), Inputs(), variant)
        embeds = prompt_embeds(family, {name: sense.encode(sense.read()) for name, sense in senses.items()}, prompt)
        tokens = cast(Any, family.model).generate(
            inputs_embeds=embeds,
            attention_mask=embeds.new_ones(embeds.shape[:2], dtype=torch.long),
            max_new_tokens=prompt.max_new_tokens,
            do_sample=False,
            repetition_penalty=1.0,
            eos_token_id=list(family.end_tokens),
        )
        answers.append(tokens[0].tolist())
    return answers


def run_whole_tower(family: VideoLlama2, pixels: Tensor) -> Tensor:
    tower = family.vision
    layers = tower.model(pixels.to(tower.model.device, tower.model.dtype), output_hidden_states=True).hidden_states
    return layers[tower.depth][:, -(tower.side**2) :]


def prompt_embeds(family: ProjectorFamily, features: Mapping[str, Tensor], prompt: Prompt) -> Tensor:
    ids = family.question_ids(prompt.text, Inputs())
    return torch.cat([family.prefix(features, Inputs()).embeds, family.text(ids, range(len(ids))).embeds])[None]
