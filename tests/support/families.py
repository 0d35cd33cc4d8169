"""The seeded transformers models, and what our engine makes of a clip with them."""

import av
import numpy as np
import torch
from safetensors.torch import load_file, save_file

from avconflict.harness.media.clip import Clip
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.checkpoints import find_checkpoint
from avconflict.models.engine import Query, generate
from avconflict.models.loading import load_family

from .suite import DEMO_VIDEOS
from .tiny_gemma import write_deaf_gemma4, write_gemma4, write_gemma4_unified
from .tiny_omni import write_qwen3_omni, write_qwen25_omni
from .tiny_video_llava import write_video_llava

MODELS = {
    "qwen2.5": (write_qwen25_omni, "Qwen2_5OmniThinkerForConditionalGeneration"),
    "qwen3": (write_qwen3_omni, "Qwen3OmniMoeThinkerForConditionalGeneration"),
    "gemma": (write_gemma4, "Gemma4ForConditionalGeneration"),
    "gemma-deaf": (write_deaf_gemma4, "Gemma4ForConditionalGeneration"),
    "gemma-unified": (write_gemma4_unified, "Gemma4UnifiedForConditionalGeneration"),
    "llava": (write_video_llava, "VideoLlavaForConditionalGeneration"),
}
DEAF = {"gemma-deaf", "llava"}
CLIP = sorted(DEMO_VIDEOS.iterdir())[0]
QUESTIONS = ["Is the dog visible in the video?", "Rain?"]
STEPS = 4
DEFAULTS = Inputs()


def write_clip(path, frames, rate, sound_seconds, size=(48, 64)):
    random = np.random.default_rng(0)
    with av.open(path, "w") as file:
        picture = file.add_stream("libx264", rate=rate, height=size[0], width=size[1])
        sound = file.add_stream("pcm_s16le", rate=16000, layout="mono")
        for pixels in random.integers(0, 256, (frames, *size, 3), np.uint8):
            file.mux(picture.encode(av.VideoFrame.from_ndarray(pixels)))
        noise = random.integers(-9000, 9000, (1, int(16000 * sound_seconds)), np.int16)
        samples = av.AudioFrame.from_ndarray(noise, layout="mono")
        samples.rate = 16000
        file.mux([*sound.encode(samples), *sound.encode(), *picture.encode()])
    return path


def load(folder, dtype="float32"):
    return load_family(find_checkpoint(str(folder)).base, dtype, ["cpu"])


def senses_of(family, path, inputs=DEFAULTS, variant=None):
    return family.senses(Clip(path, mute=inputs.mute, blank=inputs.blank), inputs, variant)


def keys_of(family, path, inputs=DEFAULTS, variant=None):
    return tuple(sense.key for sense in senses_of(family, path, inputs, variant).values())


@torch.inference_mode()
def features_of(family, path, inputs=DEFAULTS, variant=None):
    family.use(variant)
    return {name: sense.encode(sense.read()) for name, sense in senses_of(family, path, inputs, variant).items()}


@torch.inference_mode()
def prefix_of(family, path, inputs=DEFAULTS, variant=None):
    return family.prefix(features_of(family, path, inputs, variant), inputs)


def step_logits(top):
    """[steps, vocabulary], from an answer that kept every logit."""
    return torch.tensor([[logit for _, logit in sorted(step)] for step in top])


@torch.inference_mode()
def our_logits(family, paths, questions=QUESTIONS[:1], inputs=DEFAULTS, variant=None):
    """For each question of each clip, [steps, vocabulary]."""
    queries = [Query(family.question_ids(question, inputs), STEPS) for question in questions]
    answers = generate(family, [(prefix_of(family, path, inputs, variant), queries) for path in paths], top=10_000)
    return [step_logits(answer.top) for answer in answers]


def assert_close(ours, expected):
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=0)


def differ(first, second):
    return (first[0] - second[0]).abs().max() > 1e-3


def edit_tensors(path, edit):
    save_file(edit(load_file(path)), path, {"format": "pt"})


def without(part):
    return lambda tensors: {name: tensor for name, tensor in tensors.items() if part not in name}
