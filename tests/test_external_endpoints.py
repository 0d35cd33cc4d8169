import json
import os
import time

import av
import numpy as np
import pytest
from support.external import CLIPS, MEDIA, ask
from support.live_run import wait_until
from support.stand_in_server import StandIn, serving
from support.suite import command

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.options import Options
from avconflict.harness.compute.fill import Failure
from avconflict.harness.data.prompting import Prompt
from avconflict.harness.media.clip import Clip
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.external import Serving, parse_judge
from avconflict.harness.model.specs import parse_model
from avconflict.harness.tasks.open_answers.judge import Submission
from avconflict.models.external.endpoint import Endpoint
from avconflict.models.external.interface import ClipFailed, ModelUnusable
from avconflict.models.external.judge import run as run_judge


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OPENAI_")]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("AVCONFLICT_API_KEY", raising=False)


def spec(server):
    return f"openai:/srv/models/omni@{server.url}"


def connect(server, **inputs):
    return Endpoint(parse_model(spec(server), serving=Serving()).external, Inputs(**inputs))


class Crowded(StandIn):
    def work_on(self, body):
        """A question, unlike a trial, waits for two more, and then long enough for a fourth to show."""
        if body["messages"][-1]["content"][-1]["text"] in set("abcdefg"):
            wait_until(lambda: self.most_at_once >= 3, 20)
            time.sleep(0.2)


def test_a_run_survives_overload_and_keeps_to_its_concurrency(tmp_path):
    with serving(Crowded(overloads=2)) as server:
        asked = ask(tmp_path, spec(server), *"abcdefg", inputs=Inputs("Be brief.", 4), concurrency=3)
    assert asked.texts == ["Yes bright=True loud=True frames=4 greedy=True"] * 7
    assert (server.overloads, server.most_at_once) == (0, 3)
    assert server.requests[-1]["messages"][0] == {"role": "system", "content": "Be brief."}
    assert (server.requests[-1]["model"], server.requests[-1]["max_tokens"]) == ("/srv/models/omni", 8)
    assert asked.provenance.keys() == {
        *("family", "model", "hears", "requests", "system_prompt", "frames", "fps", "max_frames", "mute", "blank"),
        *("engine", "libraries"),
    }
    assert asked.provenance["model"] == "omni"


def test_a_server_that_changed_under_one_revision_is_asked_anew(tmp_path):
    with serving() as server:
        asked = [ask(tmp_path, spec(server), "a", revision="1") for _ in range(2)]
        reply = server.reply
        server.reply = lambda headers, body: (200, said("No")) if body["max_tokens"] > 1 else reply(headers, body)
        asked.append(ask(tmp_path, spec(server), "a", revision="1"))
    assert [(own.texts[0][:3], own.work.cached) for own in asked] == [("Yes", 0), ("Yes", 1), ("No", 0)]


def test_a_server_gets_the_senses_that_are_given_and_must_hear_a_lone_sound(tmp_path):
    clips = [ClipFiles(MEDIA / "no_audio.mp4", CLIPS[0]), ClipFiles(CLIPS[0], None), ClipFiles(None, CLIPS[0])]
    with serving() as server:
        taken = [text.split()[1:3] for text in ask(tmp_path, spec(server), *"abc", clips=clips).texts]
    assert taken == [["bright=True", "loud=True"], ["bright=True", "loud=None"], ["bright=None", "loud=True"]]
    with serving(takes_sound_files=False) as server, pytest.raises(InputError, match="a sound without a video"):
        ask(tmp_path, spec(server), "a", clips=clips[2:])


def test_ask_sends_a_muted_and_blanked_clip_and_never_the_key_meant_for_openai(tmp_path):
    secrets = {"OPENAI_API_KEY": "secret-a", "OPENAI_ORG_ID": "secret-b", "OPENAI_CUSTOM_HEADERS": "X-Key: secret-c"}
    with serving() as server:
        options = "--mute", "--blank", "--json", "--max-new-tokens=2", "--revision=1"
        done = command(tmp_path, "ask", spec(server), CLIPS[0], "What?", *options, **secrets)
    [row] = json.loads(done.output)
    assert (row["answer"], row["truncated"]) == ("Yes bright=False loud=False frames=8 greedy=True", True)
    assert server.headers and "secret" not in str(server.headers)


def test_the_key_is_sent_but_kept_out_of_errors_and_files(tmp_path, monkeypatch):
    with serving(key="k-12345") as server:
        with pytest.raises(ModelUnusable, match="AVCONFLICT_API_KEY"):
            connect(server)
        monkeypatch.setenv("AVCONFLICT_API_KEY", "k-12345")
        asked = ask(tmp_path, spec(server), "one", "echo", revision="1")
    assert asked.texts[0].startswith("Yes")
    assert "Bearer [key]" in asked.texts[1]
    assert "k-12345" not in str(asked)
    assert b"k-12345" not in (tmp_path / "cache" / "store.sqlite").read_bytes()


@pytest.mark.parametrize("flag", ["load_audio_from_video", "use_audio_in_video"])
def test_new_and_old_servers_hear(flag):
    with serving(flag=flag) as server:
        assert connect(server).hears


@pytest.mark.parametrize(
    "deafness", [{"flag": None}, {"unreadable_codecs": ("aac", "pcm_f32le")}], ids=["drops", "rejects"]
)
def test_a_deaf_server_is_refused_unless_muted(deafness):
    with serving(**deafness) as server:
        with pytest.raises(ModelUnusable, match=r"does not hear.*--av-mute"):
            connect(server)
        assert connect(server, mute=True).hears is False


def test_a_server_that_ignores_the_frame_count_is_refused():
    with serving(loader=None) as server, pytest.raises(ModelUnusable, match="ignores the frame count"):
        connect(server, frames=4)


@pytest.mark.parametrize(("group", "most"), [(1, 32), (4, 32), (2, 4)])
def test_a_frame_count_above_the_servers_limit_is_refused(group, most):
    with serving(loader="opencv", frames_per_group=group, most_frames=most) as server:
        for frames in (1, most):
            connect(server, frames=frames)
        for frames in (most + 1, 2 * most):
            with pytest.raises(ModelUnusable, match=f"fewer than {frames} frames.*--media-io-kwargs"):
                connect(server, frames=frames)


@pytest.fixture(scope="module")
def connected():
    """The second has an FFmpeg from before MP4 held float samples."""
    with serving() as new, serving(unreadable_codecs=("pcm_f32le",)) as old:
        yield [(server, connect(server)) for server in (new, old)]


def with_tones(path, *tracks):
    """A video whose last track is its default: one second at half of full scale. Any others are silent."""
    with av.open(MEDIA / "no_audio.mp4") as source, av.open(path, "w") as output:
        picture = output.add_stream_from_template(source.streams.video[0])
        streams = [output.add_stream(codec, rate=16_000, layout="stereo") for codec in tracks]
        streams[-1].disposition = av.stream.Disposition.default.value
        for packet in source.demux():
            if packet.size:
                packet.stream = picture
                output.mux(packet)
        for stream in streams:
            tone = np.sin(np.arange(16_000, dtype=np.float32) / 8) / 2 * (stream is streams[-1])
            frame = av.AudioFrame.from_ndarray(np.stack([tone, tone]), format="fltp", layout="stereo")
            frame.sample_rate, frame.pts = 16_000, 0
            output.mux([*stream.encode(frame), *stream.encode(None)])
    return path


@pytest.mark.parametrize("name", ["aac.mp4", "alac.mp4", "flac.mkv", "pcm_s16le.mov", "pcm_f32le.mkv", "aac+aac.mkv"])
def test_a_server_hears_any_sound_at_its_true_level_and_length(name, tmp_path, connected):
    path = with_tones(tmp_path / name, *name.partition(".")[0].split("+"))
    apart = [ClipFiles(picture, path) for picture in (MEDIA / "plain.mp4", MEDIA / "vp9_opus.webm", None)]
    for server, endpoint in connected:
        for clip in [Clip(path), Clip(path, blank=True), *map(Clip, apart)]:
            endpoint.answer(clip, [Prompt("What?", 8)])
            sound, rate = server.heard[-1]
            assert len(sound) / rate == pytest.approx(1, abs=0.13)  # AAC pads by up to two frames.
            assert sound[2048:-2048].std() == pytest.approx(0.5 / 2**0.5, rel=0.02)


class Scripted(StandIn):
    """Gives these replies in turn. Like vLLM, it refuses a token limit that its context cannot hold."""

    def __init__(self, *replies, context=100_000):
        super().__init__()
        self.replies, self.context = list(replies), context

    def reply(self, headers, body):
        self.requests.append(body)
        if body.get("max_completion_tokens", 0) > self.context:
            return 400, {"error": {"message": "'max_completion_tokens' is too large"}}
        return 200, self.replies.pop(0)


def said(content, ending="stop"):
    return {"choices": [{"message": {"content": content}, "finish_reason": ending}]}


def judged(server):
    return run_judge(
        (parse_judge(Options(judge=spec(server))), Submission("captions", "Describe.", "A dog.", "A cat.")), None
    )


def test_a_judges_draft_in_a_reply_that_was_cut_off_is_no_verdict():
    draft = said('<think>Perhaps {"correct": true, "score": 5}, but wait', "length")
    final = said('{"correct": false, "score": 1}')
    with serving(Scripted(draft, draft, draft, final)) as server:
        assert "cut off" in judged(server).cause
        assert judged(server) == {"judge_score": 1}
    assert all(body["max_completion_tokens"] >= 4096 and "max_tokens" not in body for body in server.requests)
    with serving(Scripted(final, context=2048)) as server:
        assert judged(server) == {"judge_score": 1}


def test_a_malformed_reply_is_a_failure_and_not_a_crash():
    replies = [b"", b'{"choices": [{"mess', b"\xff", [], {"choices": []}, {"choices": [{}]}, {"choices": [None]}]
    replies += [{"choices": [{"message": None}]}, said([{"type": "text", "text": "Yes"}]), said(1)]
    with serving() as server:
        endpoint = connect(server)
        for reply in replies:
            server.reply = Scripted(reply, reply).reply
            with pytest.raises(ClipFailed, match="did not reply with a chat completion"):
                endpoint.answer(Clip(CLIPS[0]), [Prompt("What?", 8)])
            assert isinstance(judged(server), Failure)


def test_a_wrong_path_is_one_error(tmp_path):
    with serving() as server, pytest.raises(InputError, match=r"omni: .*404"):
        ask(tmp_path, f"{spec(server)}/typo", *"abcd")


@pytest.mark.parametrize("url", ["http://me:secret@127.0.0.1/v1", "http://127.0.0.1/v1?key=secret", "me:secret@host"])
def test_credentials_in_a_url_are_refused_and_not_repeated(url):
    with pytest.raises(InputError) as raised:
        parse_model(f"openai:omni@{url}")
    assert "secret" not in str(raised.value)
