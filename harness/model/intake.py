"""How much of a clip each family takes in, and whether that fits. It needs only a config, and no torch."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..base.errors import InputError
from ..base.files import read_json_object
from ..media.check import CheckedClip
from ..media.perturbations import Cut, Inputs
from .checkpoints import BaseWeights

# The defaults of the makers' qwen-omni-utils. A token is a square of the picture, in a pair of frames.
QWEN_FPS, QWEN_MIN_FRAMES, QWEN_MAX_FRAMES = 2, 4, 768
QWEN_FRAME_TOKENS, QWEN_CLIP_TOKENS = (128, 768), 128_000
# qwen-omni-utils resizes for Qwen2.5-Omni's patches unless told otherwise, and its makers' examples do not.
QWEN_UTILS_SIDE = 28
QWEN25_SOUND_SECONDS = 300
GEMMA_SOUND_SECONDS = 30
# A codec's last packet may run a little past the end of a clip that was cut at a limit.
OVERRUN_SECONDS = 0.25
LLAVA_FRAMES = 8
# Each frame has at least this many tokens of tags and timestamp around it.
SMOLVLM_MAX_FRAMES, SMOLVLM_STAMP_TOKENS = 64, 8
# Any machine that runs a model has this much, so a smaller need is not worth asking a replica about.
SURELY_FITS = 2**31

CUTS = ("max_seconds", "max_sound_seconds")

Config = Mapping[str, Any]


def qwen_frame_count(frames: int, seconds: float, inputs: Inputs) -> int:
    """The tower takes frames in pairs, so it is even."""
    by_rate = max(seconds * (inputs.fps or QWEN_FPS), QWEN_MIN_FRAMES)
    capped = min(by_rate, inputs.max_frames or QWEN_MAX_FRAMES, frames)
    return 2 * max(round(inputs.frames / 2) if inputs.frames else int(capped / 2), 1)


def qwen_frame_size(
    size: tuple[int, int],
    count: int,
    side: int,
    max_pixels: int | None,
    stated: tuple[int, int] | None = None,
    clip_tokens: int = QWEN_CLIP_TOKENS,
) -> tuple[int, int]:
    """In whole tokens of `side` pixels. Many frames share one budget, down to a floor that only `max_pixels` lowers."""
    least, most = stated or (tokens * side**2 for tokens in QWEN_FRAME_TOKENS)
    share = max(int(clip_tokens * side**2 * 0.9) * 2 // count, int(least * 1.05))
    most = min(share, max_pixels or most)

    def scaled(rounded: Callable[[float], int], scale: Callable[[int], float]) -> tuple[int, int]:
        height, width = (max(rounded(scale(length) / side), 1) * side for length in size)
        return height, width

    area, nearest = math.prod(size), math.prod(round(length / side) * side for length in size)
    shrunk = scaled(math.floor, lambda length: length / math.sqrt(area / most))
    if nearest > most:
        return shrunk
    if nearest >= least:
        return scaled(round, float)
    enlarged = scaled(math.ceil, lambda length: length * math.sqrt(least / area))
    return shrunk if max_pixels and math.prod(enlarged) > max_pixels else enlarged


@dataclass(frozen=True)
class Need:
    """The least that a clip takes, before any text."""

    positions: int = 0
    tokens: int = 0


def _qwen_need(config: Config, clip: CheckedClip, inputs: Inputs) -> Need:
    per_second, vision = config.get("position_id_per_seconds", 25), config.get("vision_config", {})
    is_qwen3 = per_second < 25
    kept = QWEN25_SOUND_SECONDS if inputs.makers_inputs and not is_qwen3 else math.inf
    heard = int(min(clip.sound_seconds, kept) * per_second)
    if not clip.frames:
        return Need(heard, heard)
    count = qwen_frame_count(clip.frames, clip.picture_seconds, inputs)
    side = vision.get("spatial_merge_size", 2) * vision.get("patch_size", 16 if is_qwen3 else 14)
    shrunk_for = QWEN_UTILS_SIDE if inputs.makers_inputs else side
    pixels = math.prod(qwen_frame_size((clip.height, clip.width), count, shrunk_for, inputs.max_pixels))
    # Positions follow the clock, however few frames are taken. The makers' examples assume a frame rate instead.
    seconds = count / (1 if is_qwen3 else 2) if inputs.makers_inputs else clip.picture_seconds
    last_pair = int(seconds * (1 - 2 / count) * per_second)
    return Need(max(heard, last_pair), heard + count // 2 * pixels // side**2)


def _llava_need(config: Config, clip: CheckedClip, inputs: Inputs) -> Need:
    count = inputs.frame_count(LLAVA_FRAMES, clip.frames, clip.picture_seconds) if clip.frames else 0
    vision = config.get("vision_config", {})
    tokens = count * ((vision.get("image_size", 224) // vision.get("patch_size", 14)) ** 2 + 1)
    return Need(tokens, tokens)


def _smolvlm_need(config: Config, clip: CheckedClip, inputs: Inputs) -> Need:
    usual = min(max(round(clip.picture_seconds), 1), SMOLVLM_MAX_FRAMES)
    count = min(inputs.frame_count(usual, clip.frames, clip.picture_seconds), clip.frames) if clip.frames else 0
    vision = config.get("vision_config", {})
    side = vision.get("image_size", 224) // vision.get("patch_size", 32) // config.get("scale_factor", 2)
    tokens = count * (side**2 + SMOLVLM_STAMP_TOKENS)
    return Need(tokens, tokens)


@dataclass(frozen=True)
class Intake:
    honours: tuple[str, ...] = CUTS
    need: Callable[[Config, CheckedClip, Inputs], Need] | None = None
    """None if no clip makes it need much."""
    positions: int = 32_768
    """If the config does not say."""
    fewer_positions: str = "max_seconds"
    sound_limit: float = math.inf
    remark: Callable[[CheckedClip], str | None] = lambda clip: None
    makers_remark: Callable[[CheckedClip], str | None] | None = None
    """In place of `remark`, under the makers' inputs."""


def _videollama2_remark(clip: CheckedClip) -> str | None:
    seconds, part = (16, "8 windows of 2 s") if clip.picture else (30, "the middle 30 s")
    return f"it hears only {part} of the sound, as in its makers' code" if _outlasts(clip, seconds) else None


def _qwen25_remark(clip: CheckedClip) -> str | None:
    remark = "it hears more sound than its makers' processor keeps; --av-makers-inputs gives their inputs"
    return remark if _outlasts(clip, QWEN25_SOUND_SECONDS) else None


def _qwen25_cut_remark(clip: CheckedClip) -> str | None:
    remark = f"it hears only the first {QWEN25_SOUND_SECONDS} s of sound, as in its makers' code"
    return remark if _outlasts(clip, QWEN25_SOUND_SECONDS) else None


def _outlasts(clip: CheckedClip, seconds: float) -> bool:
    return clip.sound_seconds > seconds + OVERRUN_SECONDS


_BY_COUNT, _BY_RATE = ("max_frames", *CUTS), ("fps", "max_frames", *CUTS)
_BY_SIZE = ("fps", "max_frames", "max_pixels", *CUTS)
INTAKES = {
    "qwen2_5_omni": Intake(_BY_SIZE, _qwen_need, remark=_qwen25_remark, makers_remark=_qwen25_cut_remark),
    "qwen3_omni_moe": Intake(_BY_SIZE, _qwen_need),
    "gemma4": Intake(_BY_RATE, sound_limit=GEMMA_SOUND_SECONDS),
    "video_llava": Intake(_BY_RATE, _llava_need, 4096, "max_frames or frames"),
    "smolvlm": Intake(_BY_RATE, _smolvlm_need, 8192, "max_frames or frames"),
    "videollama2_qwen2": Intake(_BY_COUNT, remark=_videollama2_remark),
    "mini": Intake(_BY_COUNT),
}


def intake_of(family: str) -> Intake:
    return INTAKES.get(family.removesuffix("_thinker").removesuffix("_unified"), Intake())


def revisions(family: str, inputs: Inputs) -> dict[str, str]:
    """For an answer's key, where a family's inputs have changed since answers were first stored."""
    return {"system_as": "text"} if family.startswith("gemma4") and inputs.system_prompt else {}


def refuse_settings(name: str, family: str, inputs: Inputs) -> None:
    honoured = intake_of(family).honours
    # The other families get their makers' inputs anyway.
    if ignored := [setting for setting in inputs.budget if setting not in (*honoured, "makers_inputs")]:
        raise InputError(
            f"{name}: {_flags(ignored[0])} cannot be applied to {family} models, which take "
            + _flags(", ".join(["frames", *honoured]))
        )


class Capacity:
    def __init__(self, base: BaseWeights, dtype: str, memory: Callable[[], int]) -> None:
        """`memory` gives the bytes of a replica's devices."""
        whole = read_json_object(base.folder() / "config.json")
        self._config = whole.get("thinker_config") or whole
        self._text = self._config.get("text_config") or {}
        self._intake, self._hears, self._memory = intake_of(base.family), base.hears, memory
        self._value_bytes = 4 if dtype == "float32" else 2
        self._is_quantized = "quantization_config" in whole

    def misfits(self, clip: CheckedClip, inputs: Inputs) -> Iterator[str]:
        """Why it will not fit, and what to change."""
        intake, clip = self._intake, clip.first(Cut.of(inputs))
        if self._hears and _outlasts(clip, intake.sound_limit):
            advice = f"set --av-max-seconds={intake.sound_limit:g}, or --av-max-sound-seconds to keep all the picture"
            yield f"{clip.sound_seconds:.1f} s of sound, but it hears at most {intake.sound_limit:g} s; {advice}"
        need = intake.need(self._config, clip, inputs) if intake.need else Need()
        if need.positions >= (has := self._text.get("max_position_embeddings", intake.positions)):
            advice = f"lower {_flags(intake.fewer_positions)}"
            if intake.fewer_positions == "max_seconds":
                advice = f"set --av-max-seconds={int(0.95 * has / self._config.get('position_id_per_seconds', 25))}"
            yield f"it takes at least {need.positions:,} positions, but the model has {has:,}; {advice}"
        elif (needed := self._bytes(need.tokens)) > SURELY_FITS + self._bytes(0) and needed > self._memory():
            sizes = [setting for setting in intake.honours if setting not in CUTS]
            yield (
                f"its {need.tokens:,} tokens need at least {needed / 2**30:.1f} GiB with the model, but a replica has "
                f"{self._memory() / 2**30:.1f}; lower {_flags(' or '.join(sizes))}"
            )

    def _bytes(self, tokens: int) -> int:
        """A floor: the decoder's main weights unless quantized, the keys and values, and one layer's activations."""
        size = _sizes(self._text).get
        layers, width, experts = size("num_hidden_layers", 0), size("hidden_size", 0), size("num_experts", 0)
        inner = size("moe_intermediate_size" if experts else "intermediate_size", 0)
        weights = 0 if self._is_quantized else layers * width * (3 * inner * max(experts, 1) + 2 * width)
        return (weights + tokens * (cached_values(self._text) + 3 * inner + 3 * width)) * self._value_bytes


def cached_values(text: Config) -> int:
    """How many numbers a token's keys and values are, in all layers of a language model. 0 if it does not say."""
    size = _sizes(text).get
    head = size("head_dim", size("hidden_size", 0) // size("num_attention_heads", 1))
    return 2 * size("num_hidden_layers", 0) * size("num_key_value_heads", 0) * head


def _sizes(text: Config) -> dict[str, int]:
    return {name: value for name, value in text.items() if isinstance(value, int)}


def _flags(text: str) -> str:
    return " ".join(word if word == "or" else "--av-" + word.replace("_", "-") for word in text.split())
