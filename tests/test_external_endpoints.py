import json
import os

import pytest
from support.external import CLIPS, MEDIA, ask
from support.stand_in_server import serving
from support.suite import command

from avconflict.harness.clip_files import ClipFiles
from avconflict.harness.errors import InputError
from avconflict.harness.external import Serving
from avconflict.harness.settings import Inputs
from avconflict.harness.specs import parse_model
from avconflict.models.external.endpoint import Endpoint
from avconflict.models.external.interface import ModelUnusable


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OPENAI_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("AVCONFLICT_API_KEY", raising=False)


def spec(server):
    return f"openai:/srv/models/omni@{server.url}"


def connect(server, **inputs):
    return Endpoint(parse_model(spec(server), serving=Serving()).external, Inputs(**inputs))


def test_a_run_survives_overload_and_keeps_to_its_concurrency(tmp_path):
    with serving(overloads=2, seconds=0.2) as server:
        asked = ask(tmp_path, spec(server), *"abcdefg", inputs=Inputs("Be brief.", 4), concurrency=3)
    assert asked.texts == ["Yes bright=True loud=True frames=4 greedy=True"] * 7
    assert (server.overloads, server.most_at_once) == (0, 3)
    assert server.requests[-1]["messages"][0] == {"role": "system", "content": "Be brief."}
    assert (server.requests[-1]["model"], server.requests[-1]["max_tokens"]) == ("/srv/models/omni", 8)
    assert asked.provenance.keys() == {
        *("family", "model", "hears", "system_prompt", "frames", "mute", "blank", "engine", "libraries")
    }
    assert asked.provenance["model"] == "omni"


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
    assert (row["answer"], row["truncated"]) == ("Yes bright=False loud=False frames=32 greedy=True", True)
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


@pytest.mark.parametrize("deafness", [{"flag": None}, {"rejects_sound": True}], ids=["drops", "rejects"])
def test_a_deaf_server_is_refused_unless_muted(deafness):
    with serving(**deafness) as server:
        with pytest.raises(ModelUnusable, match=r"does not hear.*--av-mute"):
            connect(server)
        assert connect(server, mute=True).hears is False


def test_a_server_that_ignores_the_frame_count_is_refused():
    with serving(takes_frames=False) as server, pytest.raises(ModelUnusable, match="ignores the frame count"):
        connect(server, frames=4)


def test_a_wrong_path_is_one_error(tmp_path):
    with serving() as server, pytest.raises(InputError, match=r"omni: .*404"):
        ask(tmp_path, f"{spec(server)}/typo", *"abcd")


@pytest.mark.parametrize("url", ["http://me:secret@127.0.0.1/v1", "http://127.0.0.1/v1?key=secret", "me:secret@host"])
def test_credentials_in_a_url_are_refused_and_not_repeated(url):
    with pytest.raises(InputError) as raised:
        parse_model(f"openai:omni@{url}")
    assert "secret" not in str(raised.value)
