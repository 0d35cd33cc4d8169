"""The options and their help. Each is `--av-name` and `av_name` in pytest, and `--name` in commands."""

REPEATABLE = {
    "model": ("[NAME=]SPEC", "A model to evaluate; NAME picks its baseline. Default: the built-in mini variants"),
    "data": ("[NAME=]FILE", "A question file. Default: the built-in demo"),
    "decoder": ("NAME[:key=value,...]", "Default: greedy"),
}
VALUES = {
    "videos": ("DIR", "Where the clips are. Default: videos/ beside the question file"),
    "limit": ("N", "Use a seeded sample of N clips"),
    "baselines": ("DIR", "Default: baselines/ under the rootdir, then the packaged ones"),
    "tolerance": ("POINTS", "The smallest change that can fail. Default: 1"),
    "json": ("FILE", "Write the results here"),
    "cache": ("DIR", "Where answers are stored. Default: the user's cache folder"),
    "devices": ("LIST", "One replica per entry, as in cpu or 0,1 or 0+1. Default: every GPU, else MPS, else the CPU"),
    "dtype": ("DTYPE", "float32, bfloat16 or float16. Default: float32 on a CPU, else bfloat16"),
    "suffix": ("TEXT", "Added to Yes/No questions. Default: 'Answer yes or no.'"),
    "system-prompt": ("TEXT", "Default: the model's own"),
    "frames": ("N", "Frames taken from each clip. Default: the model's own number"),
    "max-new-tokens": ("N", "The longest answer. Default: 8 tokens for Yes/No questions, 64 for others"),
    "reader": ("NAME", "What decodes frames: pyav (default) or decord"),
    "revision": ("TEXT", "The version of a worker:, openai: or python: model, under which its answers are reused"),
    "timeout": ("SECONDS", "How long such a model may take over a clip; loading gets 6 times that. Default: 600"),
    "concurrency": ("N", "Requests sent to an openai: model at once. Default: 8"),
}
SWITCHES = {
    "update": "Write the baselines from this run",
    "exact": "Fail on any changed answer",
    "mute": "Replace the sound with silence",
    "blank": "Replace the picture with black",
}


def ini_key(name: str) -> str:
    return f"av_{name}".replace("-", "_")
