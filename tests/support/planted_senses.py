"""Models whose use of the senses is known by construction. They recognise the demo's tracks, and decode nothing."""

import json
from functools import cache

from avconflict.harness.data.datasets import DEMO_FILE
from avconflict.harness.media.clip import Clip

SOURCES = {row["video_id"]: row for row in json.loads(DEMO_FILE.with_name("sources.json").read_text())}


@cache
def classes():
    """By the key of each sound and picture."""
    clips = {video: Clip(DEMO_FILE.parent / "videos" / f"{video}.mp4") for video in SOURCES}
    found = {clip.sound_key: SOURCES[video]["sound_class"] for video, clip in clips.items()}
    return found | {clip.picture_key: SOURCES[video]["picture_class"] for video, clip in clips.items()}


class Planted:
    """`hearing` and `seeing` name the sense that it goes by on questions about sound and about sight, if any."""

    optional = ("video", "audio")

    def __init__(self, hearing="sound", seeing="picture", sure=0.9, unsure=0.1, audio_tokens=16):
        self._by, self._p, self._audio_tokens = (hearing, seeing), (unsure, sure), audio_tokens
        self.asked = []

    def answer(self, clip, prompts):
        self.asked += [((clip.has_picture, clip.has_sound), prompt.text) for prompt in prompts]
        held = {
            "sound": classes().get(clip.sound_key) if clip.info.audio else None,
            "picture": classes().get(clip.picture_key) if clip.has_picture else None,
        }
        heard, seen = (held.get(sense) for sense in self._by)
        # Whatever it is given moves its logits a little, as in a real network.
        jitter = sum(len(name or "") for name in held.values()) / 1000
        tokens = {"audio": self._audio_tokens * clip.has_sound, "video": 16 * clip.has_picture}

        def reply(text):
            what = heard if "sound" in text else seen
            p_yes = self._p[heard == seen if "matching" in text else f" {what} " in text] + jitter
            return {"text": "Yes" if p_yes > 0.5 else "No", "p_yes": p_yes, "input_tokens": tokens}

        return [reply(prompt.text) for prompt in prompts]
