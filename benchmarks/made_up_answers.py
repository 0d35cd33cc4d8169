"""A pytest plugin that fills the store under the real keys without running a model, from `MODEL-old.json`."""

import json
from pathlib import Path

from avconflict.harness.data.prompting import Prompting
from avconflict.harness.model.jobs import Answer
from avconflict.harness.model.runner import Answerer


def _look_up(answerer, missing):
    said = {
        (path.stem.removesuffix("-old"), row["video_id"], row["text"] + Prompting.suffix): row["prediction"]
        for path in Path().glob("*-old.json")
        for row in json.loads(path.read_text())
    }
    counts = {"video": 128, "audio": 64, "text": 40}
    replies = {}
    for key, ask in missing.items():
        model = ask.checkpoint.variant.name if ask.checkpoint.variant else ask.checkpoint.base.source
        replies[key] = Answer(said[model, ask.files.picture.stem, ask.prompt.text], [1, 2], input_tokens=counts)
    answerer._store.put({key: vars(reply) for key, reply in replies.items()})
    return replies


Answerer._infer = _look_up
