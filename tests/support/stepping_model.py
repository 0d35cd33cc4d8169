"""A model without torch whose answers depend on the clip and the question. Run as a module, it is a worker."""

import json
import os
import sys
import zlib
from pathlib import Path

from support.stepping import hang, step


def answers(video, questions):
    step("answer")
    if os.environ.get("HANG_IN_MODEL") == video.name:
        hang()
    texts = [f"{('No', 'Yes')[code % 2]}, {code}" for code in (zlib.crc32(f"{video}{q}".encode()) for q in questions)]
    step("answered")
    return texts


class Model:
    def __init__(self):
        step("load")
        self.weights = os.environ.get("WEIGHTS", [])

    def answer(self, clip, prompts):
        return answers(clip.path, [prompt.text for prompt in prompts])


if __name__ == "__main__":
    print("@avconflict", json.dumps({"protocol": 1, "hears": False}))
    for request in map(json.loads, sys.stdin):
        texts = answers(Path(request["video"]), [question["text"] for question in request["questions"]])
        print("@avconflict", json.dumps({"id": request["id"], "answers": texts}))
