"""Loopback servers. `StandIn` does what vLLM 0.32 was seen to do with Qwen2.5-Omni; the others follow documents."""

import base64
import hashlib
import io
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np

DISTRUST = (
    "Per-request {0} are disabled by default because they can change multimodal {1} resource usage. "
    "Start the server with --trust-request-mm-kwargs only when clients are trusted. (parameter={0})"
)


class BadRequest(Exception):
    pass


@dataclass
class Taken:
    """What reaches the model."""

    bright: bool | None = None
    loud: bool | None = None
    picks: list = field(default_factory=list)
    pair_seconds: tuple = ()
    """How long a pair of frames lasts: by its positions, and by the order of tokens."""


@dataclass
class StandIn:
    """Answers with what it took in. A video's sound is ignored unless the request sets `flag`."""

    trusts: bool = True
    """Whether it was started with --trust-request-mm-kwargs."""
    flag: str | None = "use_audio_in_video"
    loader: str | None = "qwen2_vl"
    """Other models and older servers have "opencv". With None, a request has no say."""
    most_frames: int = 32
    """The ceiling that later versions put on `num_frames`."""
    frames_per_group: int = 2
    unreadable_codecs: tuple = ()
    most_bytes: int = 25 * 2**20
    takes_sound_files: bool = True
    key: str | None = None
    overloads: int = 0
    url: str = ""
    requests: list = field(default_factory=list)
    taken: list = field(default_factory=list)
    heard: list = field(default_factory=list)
    headers: list = field(default_factory=list)
    cached: set = field(default_factory=set)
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
        self.work_on(body)
        with self.lock:
            self.at_once -= 1
        if self.key and headers["Authorization"] != f"Bearer {self.key}":
            return 401, {"error": "Unauthorized"}
        content = body["messages"][-1]["content"]
        parts = [] if isinstance(content, str) else content
        try:
            if parts and parts[-1].get("text") == "echo":
                raise BadRequest(f"bad request with {headers['Authorization']}")
            self.check(body)
            taken = self.take_in(next((part for part in parts if part["type"] != "text"), {"type": None}), body)
        except BadRequest as error:
            return 400, self.error(str(error))
        self.taken.append(taken)
        ending = "length" if body.get("max_tokens", 3) < 3 else "stop"
        tokens = 20 + 10 * -(-len(taken.picks) // self.frames_per_group) + 100 * (taken.loud is not None)
        text, usage = self.text(taken, body), {"prompt_tokens": tokens}
        if body.get("stream"):
            deltas = [{"role": "assistant", "content": ""}, *({"content": letter} for letter in text)]
            chunks = [{"choices": [{"delta": delta, "finish_reason": None}], "usage": None} for delta in deltas]
            chunks.append({"choices": [{"delta": {}, "finish_reason": ending}]})
            counts = body.get("stream_options", {}).get("include_usage", False)
            return 200, events(*chunks, *[{"choices": [], "usage": usage}] * counts)
        message = {"role": "assistant", "content": text}
        return 200, {"choices": [{"index": 0, "message": message, "finish_reason": ending}], "usage": usage}

    def work_on(self, body):
        """While the request counts among those at once."""

    def text(self, taken, body):
        return f"Yes bright={taken.bright} loud={taken.loud} frames={len(taken.picks)} greedy={self.is_greedy(body)}"

    def is_greedy(self, body):
        return body.get("temperature", 0.7) == 0 and body.get("repetition_penalty", 1.05) == 1

    def error(self, message):
        return {"error": {"message": message, "type": "BadRequestError", "param": None, "code": 400}}

    def check(self, body):
        for name, stage in (("mm_processor_kwargs", "preprocessing"), ("media_io_kwargs", "media loading")):
            if body.get(name) and not self.trusts:
                raise BadRequest(DISTRUST.format(name, stage))

    def take_in(self, part, body):
        if part["type"] == "audio_url" and self.takes_sound_files:
            return Taken(loud=self.hear(file_of(part)))
        if part["type"] != "video_url":
            return Taken()
        file, processing = file_of(part), body.get("mm_processor_kwargs", {})
        loading = body.get("media_io_kwargs", {}).get("video", {}) if self.loader else {}
        pair_seconds = 2 / processing.get("fps", 2), processing.get("second_per_grid_ts", [1])[0]
        taken = Taken(senses(file)[0], None, self.picks(file, **loading), pair_seconds)
        if processing.get(self.flag):
            taken.loud = self.hear(file)
            self.look_up(part.get("uuid"), file, processing, loading)
        return taken

    def picks(self, file, video_backend=None, num_frames=32, min_frames=4, max_frames=768):
        with av.open(io.BytesIO(file.getvalue())) as video:
            total = sum(bool(packet.size) for packet in video.demux(video=0))
            by_rate = min(max(2 * total / video.streams.video[0].average_rate, min_frames), max_frames, total)
        if (loader := video_backend or self.loader) == "qwen2_vl":
            return np.linspace(0, total, by_rate // 2 * 2, endpoint=False, dtype=int).tolist()
        if loader == "qwen3_vl":
            return np.linspace(0, total - 1, int(by_rate)).round().astype(int).tolist()
        return np.linspace(0, total - 1, min(num_frames, self.most_frames, total), dtype=int).tolist()

    def hear(self, file):
        if (size := len(file.getvalue())) > self.most_bytes:
            raise BadRequest(f"Maximum file size exceeded (parameter=audio_filesize_mb, value={size / 2**20})")
        with av.open(io.BytesIO(file.getvalue())) as media:
            if not media.streams.audio:
                raise BadRequest("No audio stream found.")
            if media.streams.video and media.streams.audio[0].codec_context.name in self.unreadable_codecs:
                raise BadRequest("Invalid or unsupported audio file.")
        self.heard.append(sound := waveform(file))
        return bool(sound[0].any())

    def look_up(self, uuid, file, processing, loading):
        """The processor gets only what its cache lacks, and cannot take a picture whose sound was there."""
        picture = repr((uuid or hashlib.sha256(file.getvalue()).digest(), processing, loading))
        sound = repr((uuid or hashlib.sha256(waveform(file)[0]).digest(), processing))
        with self.lock:
            if sound in self.cached and picture not in self.cached:
                raise BadRequest("Video doesn't have audio track with `audio_in_video=True`")
            self.cached |= {picture, sound}


@dataclass
class Hosted(StandIn):
    """It hears any video's sound unasked, chooses the frames itself, and has no penalty unless given one."""

    loader: str | None = None
    video_part: str = "video_url"
    sound_prefix: str = ""
    refuses: tuple = ()
    status: int = 400

    def reply(self, headers, body):
        status, reply = super().reply(headers, body)
        return self.status if status == 400 else status, reply

    def is_greedy(self, body):
        return body.get("temperature") == 0

    def check(self, body):
        if body.keys() & self.refuses:
            raise BadRequest("The request is not valid.")

    def take_in(self, part, body):
        if part["type"] == "input_audio":
            data = part["input_audio"]["data"]
            if data.startswith("data:") != bool(self.sound_prefix):
                raise BadRequest("The provided URL does not appear to be valid.")
            return Taken(loud=self.hear(io.BytesIO(base64.b64decode(data.removeprefix(self.sound_prefix)))))
        if part["type"] == self.video_part:
            return Taken(*senses(file_of(part)), self.picks(file_of(part)))
        if part["type"]:
            raise BadRequest(f"Invalid content part type: {part['type']}")
        return Taken()


@dataclass
class DashScope(Hosted):
    sound_prefix: str = "data:;base64,"

    def check(self, body):
        if not body.get("stream"):
            raise BadRequest("This model only support stream mode, please enable the stream parameter.")
        if not 10 <= body.get("max_tokens", 10) <= 2048:
            raise BadRequest("Range of max_tokens should be [10, 2048]")
        if body.get("top_logprobs", 0) > 5:
            raise BadRequest("Range of top_logprobs should be [0, 5]")


@dataclass
class Gemini(Hosted):
    video_part: str = "image_url"

    def check(self, body):
        known = {"model", "messages", "temperature", "presence_penalty", "max_tokens", "max_completion_tokens"}
        for name in body.keys() - known:
            raise BadRequest(f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.')

    def error(self, message):
        return [{"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}]


def events(*chunks):
    return "".join(f"data: {text}\n\n" for text in [*map(json.dumps, chunks), "[DONE]"]).encode()


def file_of(part):
    return io.BytesIO(base64.b64decode(part[part["type"]]["url"].partition(";base64,")[2]))


def waveform(file):
    """As vLLM decodes with PyAV: the first track, at its own rate, with no scaling and no unpacking of channels."""
    with av.open(io.BytesIO(file.getvalue())) as media:
        rows = np.hstack([frame.to_ndarray() for frame in media.decode(audio=0)])
        return rows.astype(np.float32).mean(0), media.streams.audio[0].codec_context.rate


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
