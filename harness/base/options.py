"""The options and their help. Each is `--av-name` and `av_name` in pytest, and `--name` in commands."""

REPEATABLE = {
    "model": ("[NAME=]SPEC", "A model to evaluate; NAME picks its baseline. Default: the built-in mini variants"),
    "data": ("[NAME=]FILE", "A question file. Default: the built-in demo"),
    "decoder": ("NAME[:key=value,...]", "greedy (default), avcd, vcd, vcd-star or mad; a/b/c sweeps a value"),
}
VALUES = {
    "videos": ("DIR", "Where the clips are. Default: videos/ beside the question file"),
    "limit": ("N", "Use a seeded sample of N clips"),
    "baselines": ("DIR", "Default: baselines/ under the rootdir, then the packaged ones"),
    "tolerance": ("POINTS", "The smallest change that can fail. Default: 1"),
    "json": ("FILE", "Write the results here"),
    "html": ("FILE", "Write a report here, as one page that opens offline"),
    "markdown": ("FILE", "Write a summary here, for a CI job or a pull request"),
    "cache": ("DIR", "Where answers are stored. Default: the user's cache folder"),
    "devices": ("LIST", "One replica per entry, as in cpu or 0,1 or 0+1. Default: every GPU, else MPS, else the CPU"),
    "cluster": ("ADDRESS", "Run the replicas on this Dask scheduler's workers, as in tcp://head:8786"),
    "dtype": ("DTYPE", "float32, bfloat16 or float16. Default: float32 on a CPU, else bfloat16"),
    "suffix": ("TEXT", "Added to Yes/No questions. Default: 'Answer yes or no.'"),
    "qa-suffix": ("TEXT", "Added to open questions. Default: 'Answer the question using a single word or phrase.'"),
    "judge": ("openai:MODEL@URL", "A language model that also scores captions and open answers"),
    "system-prompt": ("TEXT", "Default: the model's own"),
    "frames": ("N", "Frames taken from each clip. Default: the model's own number"),
    "max-new-tokens": ("N", "The longest answer. Default: 8 tokens for Yes/No, 64 for others, 4096 for reasoning"),
    "answer-reader": ("MODULE:FUNCTION", "Your own function from a model's text to its final answer, or None"),
    "reader": ("NAME", "What decodes frames: pyav (default) or decord"),
    "revision": ("TEXT", "The version of a worker:, openai: or python: model, under which its answers are reused"),
    "timeout": ("SECONDS", "How long such a model may take over a clip; loading gets 6 times that. Default: 600"),
    "concurrency": ("N", "Requests sent to an openai: model at once. Default: 8"),
    "questions": ("N", "Mechanism: the size of the label-balanced sample. Default: 100"),
    "layers": ("FIRST-LAST", "Mechanism: the layers whose heads are audited. Default: the upper half"),
    "positions": ("WHICH", "Mechanism: ablate at all positions (default), or only at the text after the media"),
    "screen": ("N", "Mechanism: ablate only the N heads that gradients rank first. Default: all, but 18 for built-ins"),
    "intervene-layers": ("FIRST-LAST", "Mechanism: where to steer and damp. Default: as 20-24 is of 28"),
    "strengths": ("LIST", "Mechanism: how hard to steer, each way, and to damp. Default: 0.5,1"),
    "artifacts": ("DIR", "Write the figures, the tables as LaTeX and CSV, and any fitted interventions here"),
}
SWITCHES = {
    "update": "Write the baselines from this run",
    "exact": "Fail on any changed answer",
    "missing-as-wrong": "Count a question without an answer as wrong, instead of failing the run",
    "mute": "Replace the sound with silence",
    "blank": "Replace the picture with black",
}


def ini_key(name: str) -> str:
    return f"av_{name}".replace("-", "_")
