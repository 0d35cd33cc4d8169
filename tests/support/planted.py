"""A model built by hand, so that what the mechanism suite should find in it is known.

Clips are dark or bright, and quiet or loud. They agree if both are low or both high.
"""

import itertools
import math
import shutil

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from support.made_up import write_json
from support.tiny_mini import write_tiny_mini
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

from avconflict.harness.media.clip import Clip
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.checkpoints import find_checkpoint
from avconflict.models.loading import load_family
from avconflict.training.scenes.mp4 import encode_silent_video, write_with_sound

COMPARISON_HEAD, BIAS_HEAD = (3, 1), (3, 2)
# What each dimension of the residual stream holds.
ONE, SEEN, HEARD, IS_AUDIO, IS_LAST, CARRIED, DECISION, COMMITTED = range(8)
WIDTH, HEAD_SIZE, LARGE = 32, 16, 100
STILL = HEAD_SIZE - 1  # the query dimension that rotary positions barely turn


def write_planted_data(folder, pairs=24):
    (folder / "videos").mkdir(parents=True)
    rows = []
    for pair, agrees in itertools.product(range(pairs), (True, False)):
        bright = pair % 2
        frames = [Image.new("RGB", (32, 32), (40 + 160 * bright + pair // 2,) * 3)] * 4
        loudness = 0.5 if bright == agrees else 0.001
        sound = loudness * np.sin(np.arange(8000, dtype=np.float32) * (0.3 + pair / 4000))
        video = f"{'bright' if bright else 'dark'}-{'loud' if bright == agrees else 'quiet'}-{pair}"
        write_with_sound(folder / "videos" / f"{video}.mp4", encode_silent_video(frames, 8), sound, 16000)
        rows.append({"video_id": video, "task": "AV Matching", "text": "matching?", "label": "Yes" if agrees else "No"})
    return write_json(folder / "planted.json", rows)


def write_planted_model(folder, videos, commitment_layer=4, comparison=1.0):
    write_tiny_mini(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder / "language")
    tokenizer.chat_template = "{{ messages[-1].content }}<|im_start|>"
    shutil.rmtree(folder / "language")
    tokenizer.save_pretrained(folder / "language")
    _language_model(tokenizer, commitment_layer, comparison).save_pretrained(folder / "language")
    _fit_projectors(folder, sorted(videos.iterdir()))
    return folder


@torch.no_grad()
def _language_model(tokenizer, commitment_layer, comparison):
    sizes = {"hidden_size": WIDTH, "head_dim": HEAD_SIZE, "intermediate_size": 4, "num_attention_heads": 4}
    rope = {"rope_type": "default", "rope_theta": 1e9}
    config = LlamaConfig(
        vocab_size=len(tokenizer), num_hidden_layers=6, initializer_range=0.002, rope_parameters=rope, **sizes
    )
    model = LlamaForCausalLM(config)
    for name, weight in model.named_parameters():
        if "norm" in name:  # One large constant dimension makes each norm the identity.
            weight.fill_(LARGE / math.sqrt(WIDTH))
        elif "o_proj" in name or "down_proj" in name:  # Every head adds a little noise, but only to the decision.
            weight[COMMITTED] = 0
    model.model.embed_tokens.weight[:, ONE], model.model.embed_tokens.weight[:, COMMITTED] = LARGE, 0
    model.model.embed_tokens.weight[tokenizer.convert_tokens_to_ids("<|im_start|>"), IS_LAST] = 1

    def plant(place, query, key, value, output):
        attention, start = model.model.layers[place[0]].self_attn, place[1] * HEAD_SIZE
        for projection, reads in [(attention.q_proj, query), (attention.k_proj, key), (attention.v_proj, value)]:
            projection.weight[start : start + HEAD_SIZE] = 0
            for dimension, weight in reads.items():
                projection.weight[start + STILL, dimension] = weight
        attention.o_proj.weight[output[0], start + STILL] = output[1]

    plant((0, 0), {}, {}, {SEEN: 1}, (CARRIED, 2))
    # Attends to the sound if it is like the picture, and to anything else if not.
    plant(COMPARISON_HEAD, {CARRIED: 40}, {HEARD: 1}, {IS_AUDIO: 2, ONE: -1 / LARGE}, (DECISION, comparison))
    plant(BIAS_HEAD, {IS_LAST: 60}, {IS_LAST: 1}, {IS_LAST: 1}, (DECISION, 0.3))
    commitment = model.model.layers[commitment_layer].mlp
    commitment.gate_proj.weight[0], commitment.up_proj.weight[0] = torch.eye(WIDTH)[[ONE, DECISION]]
    commitment.down_proj.weight[COMMITTED, 0] = 1 / LARGE

    model.lm_head.weight.zero_()
    for word, dimension, weight in [("Yes", COMMITTED, 10), ("No", COMMITTED, -10), ("a", ONE, 0.05 / LARGE)]:
        (token,) = tokenizer.encode(word)
        model.lm_head.weight[token, dimension] = weight
    return model


@torch.no_grad()
def _fit_projectors(folder, clips):
    family = load_family(find_checkpoint(str(folder)).base, "float32", ["cpu"], stock_kernels=True)
    for name, word, dimension in [("video", "bright", SEEN), ("audio", "loud", HEARD)]:
        senses = [family.senses(Clip(clip), Inputs(), None)[name] for clip in clips]
        features = torch.cat([sense.encode(sense.read()) for sense in senses]).double()
        signs = torch.tensor([1.0 if word in clip.name else -1.0 for clip in clips]).repeat_interleave(16).double()
        inputs = torch.cat([features, features.new_ones(len(features), 1)], 1)
        fit = torch.linalg.solve(inputs.T @ inputs + 1e-3 * torch.eye(inputs.shape[1]), inputs.T @ signs)

        _, _, first, _, second = getattr(family.connector, name)
        for weight in (*first.parameters(), *second.parameters()):
            weight.zero_()
        for unit, sign in enumerate((1, -1)):  # gelu(x) - gelu(-x) = x
            first.weight[unit], first.bias[unit], second.weight[dimension, unit] = sign * fit[:-1], sign * fit[-1], sign
        second.bias[ONE], second.bias[IS_AUDIO] = LARGE, name == "audio"
    save_file(family.connector.state_dict(), folder / "connector.safetensors")
