"""A loopback server that follows vLLM's documented handling of video requests."""

import base64
import io
import json
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np


@dataclass
class StandIn:
    """Answers with what it took in. A video's sound is ignored unless the request sets `flag`."""

    flag: str | None = "load_audio_from_video"
    rejects_sound: bool = False
    takes_frames: bool = True
    most_frames: int = 32
    frames_per_group: int = 1
    takes_sound_files: bool = True
    key: str | None = None
    overloads: int = 0
    seconds: float = 0
    url: str = ""
    requests: list = field(default_factory=list)
    heard: list = field(default_factory=list)
    headers: list = field(default_factory=list)
    most_at_once: int = 0
    at_once: int = 0
    lock: object = field(default_factory=threading.Lock)

    def reply(self, headers, body):
        with self.lock:
            self.headers.append(str(headers))
            if self.overloads:
                self.overloads -= 1
                return 503, {"error": {"message": "the queue is full"}}
            self.requests.append(body)
            self.at_once += 1
            self.most_at_once = max(self.most_at_once, self.at_once)
        time.sleep(self.seconds)
        with self.lock:
            self.at_once -= 1
        content = body["messages"][-1]["content"]
        media = [part for part in content if part["type"] != "text"]
        if self.key and headers["Authorization"] != f"Bearer {self.key}":
            return 401, {"error": "Unauthorized"}
        if content[-1].get("text") == "echo":
            return 400, {"error": {"message": f"bad request with {headers['Authorization']}"}}
        wants_sound = body.get("mm_processor_kwargs", {}).get(self.flag)
        urls = {part["type"]: part[part["type"]]["url"] for part in media}
        files = {kind: io.BytesIO(base64.b64decode(url.partition(";base64,")[2])) for kind, url in urls.items()}
        bright, loud = senses(files["video_url"]) if "video_url" in files else (None, None)
        if wants_sound and (self.rejects_sound or loud is None):
            return 400, {"error": {"message": "no audio can be taken from this prompt"}}
        if "audio_url" in files and self.takes_sound_files:
            wants_sound, loud = True, senses(files["audio_url"])[1]
        if wants_sound:
            self.heard.append(waveform(files.get("audio_url") or files["video_url"]))
        frames = body.get("media_io_kwargs", {}).get("video", {}).get("num_frames", 32) if self.takes_frames else 32
        frames = min(frames, self.most_frames, frame_count(files["video_url"]) if "video_url" in files else 0)
        is_greedy = body.get("temperature", 0.7) == 0 and body.get("repetition_penalty", 1.05) == 1
        answer = f"Yes bright={bright} loud={loud if wants_sound else None} frames={frames} greedy={is_greedy}"
        ending = "length" if body["max_tokens"] < 3 else "stop"
        return 200, {
            "choices": [{"index": 0, "message": {"role": "assistant", "content": answer}, "finish_reason": ending}],
            "usage": {"prompt_tokens": 20 + 10 * -(-frames // self.frames_per_group) + (100 if wants_sound else 0)},
        }


def waveform(file):
    """As vLLM decodes with PyAV: the first track, at its own rate, with no scaling and no unpacking of channels."""
    with av.open(io.BytesIO(file.getvalue())) as media:
        rows = np.hstack([frame.to_ndarray() for frame in media.decode(audio=0)])
        return rows.astype(np.float32).mean(0), media.streams.audio[0].rate


def frame_count(file):
    with av.open(io.BytesIO(file.getvalue())) as video:
        return sum(bool(packet.size) for packet in video.demux(video=0))


def senses(file):
    """Whether the first frame has any light, and the sound any signal; None without that track."""
    with av.open(file) as video:
        frames = list(video.decode(*video.streams.video, *video.streams.audio))
    picture = next((frame for frame in frames if isinstance(frame, av.VideoFrame)), None)
    sound = [bool(frame.to_ndarray().any()) for frame in frames if isinstance(frame, av.AudioFrame)]
    return picture and bool(picture.to_ndarray(format="rgb24").any()), any(sound) if sound else None


@contextmanager
def serving(stand_in=None, **behaviour):
    stand_in = stand_in or StandIn(**behaviour)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, reply = stand_in.reply(self.headers, body) if self.path == "/v1/chat/completions" else (404, {})
            content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        stand_in.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield stand_in
        finally:
            server.shutdown()
