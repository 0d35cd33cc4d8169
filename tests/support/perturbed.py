"""Two perturbations, and a model that says what reached it. As a module it is a worker."""

import json
import sys

import av
import numpy as np

from avconflict import Perturbation


class Quieter(Perturbation):
    by: int = 4

    def sound(self, clip):
        return clip.sound() // self.by


class Darker(Perturbation):
    def frames(self, clip, indices):
        return clip.frames(indices) // 2


def loudness(file):
    """As a share of full scale."""
    with av.open(file) as media:
        samples = np.hstack([frame.to_ndarray()[0] for frame in media.decode(audio=0)])
    return float(samples.std() / (np.iinfo(samples.dtype).max if samples.dtype.kind == "i" else 1))


def brightness(file):
    with av.open(file) as media:
        return float(np.mean([frame.to_ndarray(format="rgb24") for frame in media.decode(video=0)]))


class Model:
    def answer(self, clip, prompts):
        decoded = clip.frames(range(clip.info.video.frames)).mean(), clip.sound().std() / 2**15
        return [json.dumps([decoded, (brightness(clip.path), loudness(clip.path))])]


if __name__ == "__main__":
    print('@avconflict {"protocol": 1, "hears": true}', flush=True)
    for request in map(json.loads, sys.stdin):
        found = [(brightness(request["video"]), loudness(request[file])) for file in ("video", "audio")]
        print("@avconflict", json.dumps({"id": request["id"], "answers": [json.dumps(found)]}), flush=True)
