"""Whatever our parsers are given, they return a result or raise an InputError."""

import copy
import csv
import io
import json
import re
import tomllib
from contextlib import chdir, suppress
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.made_up import question_rows, write_json
from support.running import started_here
from support.suite import DEMO_VIDEOS

from avconflict.harness.base import registry
from avconflict.harness.base.errors import InputError
from avconflict.harness.base.files import file_name
from avconflict.harness.compute.cache import parse_size
from avconflict.harness.compute.devices import place_replicas
from avconflict.harness.compute.fill import Failure
from avconflict.harness.data.datasets import load_dataset
from avconflict.harness.data.prompting import Prompt, Prompting
from avconflict.harness.data.reading import parse
from avconflict.harness.data.rows import read_rows
from avconflict.harness.mechanism.analysis import layers_in
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.checkpoints import find_checkpoint
from avconflict.harness.model.decoders import PLAIN, Decoder
from avconflict.harness.model.interventions import read_intervention, write_intervention
from avconflict.harness.model.jobs import Answer, ClipRequests, Request
from avconflict.harness.model.predictions import match_predictions
from avconflict.harness.model.specs import parse_model
from avconflict.harness.model.variants import read_record, write_record
from avconflict.harness.results.baselines import compare
from avconflict.harness.results.files import read_results
from avconflict.harness.results.verdict import Strictness
from avconflict.training.recipe import Recipe, load_recipe

STORED = Path(__file__).parent / "data" / "stored" / "1"
AWKWARD = ["", " ", "\n", "\r", "\0", "\udc80", "~", "~nobody-here", "..", "/", "a" * 300, "\u0663", "\xb2"]
NUMBERS = ["0", "1", "-0", "-1", "0.5", "1e-9", "1e400", "nan", "inf", "1_0"]
TOO_LONG_FOR_INT = "9" * 5000


def phrases(*words):
    """Text from a grammar's own words gets further into its parser than random text does."""
    return st.lists(st.sampled_from(words) | st.sampled_from(AWKWARD) | st.text(max_size=3), max_size=10).map("".join)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from([*AWKWARD, 10**400, 1e300, "Yes"])
JSON = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner), max_leaves=5)


@st.composite
def edited(draw, sound):
    """A sound document with a few values, at any depth, replaced or removed."""
    root = {"document": copy.deepcopy(sound)}
    for _ in range(draw(st.integers(1, 3))):
        parent, key = root, "document"
        while isinstance(child := parent[key], list | dict) and child and draw(st.integers(0, 5)) < 5:
            parent, key = child, draw(st.sampled_from(list(child) if isinstance(child, dict) else range(len(child))))
        if parent is not root and draw(st.integers(0, 3)) == 3:
            del parent[key]
        else:
            parent[key] = draw(JSON)
    return root["document"]


@st.composite
def spliced(draw, sound):
    """Sound bytes with a stretch replaced."""
    start = draw(st.integers(0, len(sound)))
    text = phrases('"', ",", ";", "[", "]", "{", "}", "=", "\\").map(lambda text: text.encode(errors="surrogatepass"))
    return sound[:start] + draw(text | st.binary(max_size=4)) + sound[start + draw(st.integers(0, 20)) :]


def json_files(sound):
    return edited(sound).map(lambda content: json.dumps(content).encode()) | spliced(json.dumps(sound).encode())


def stored(name):
    return json.loads((STORED / name).read_text())


def as_csv(rows, separator=","):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), delimiter=separator, quoting=csv.QUOTE_ALL)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_json_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def tables(rows):
    return json_files(rows) | spliced(as_csv(rows).encode()) | spliced(as_json_lines(rows).encode())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def saved(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return path


ROWS = [row | {"condition": "conflict", "twin": "00000"} for row in question_rows(2)[5:]]
CELLS = st.text(st.characters(codec="utf-8", exclude_characters="\r"), min_size=1).filter(str.strip)


@given(tables(ROWS) | st.binary())
@example(f"[{TOO_LONG_FOR_INT}]".encode())
def test_rows(folder, content):
    with suppress(InputError):
        assert all(isinstance(row.cells, dict) for row in read_rows(saved(folder / "rows", content), [["video_id"]]))


@given(
    st.lists(st.fixed_dictionaries({"video": CELLS, "text": CELLS}), min_size=1),
    st.sampled_from([json.dumps, as_json_lines, as_csv, lambda rows: as_csv(rows, "\t")]),
)
def test_rows_come_back_as_they_were_written(folder, rows, form):
    read = read_rows(saved(folder / "rows", form(rows).encode()), [["video"], ["text"]])
    assert [row.cells for row in read] == rows


MUSIC_AVQA = {"question_content": "Is the <Object> loud?", "templ_values": '["flute"]', "type": '["Audio", "Counting"]'}
LAYOUTS = {
    "avhbench": ROWS,
    "activitynet-qa": [{"video_name": "a" * 11, "question": "Who?", "question_id": "1", "answer": "man", "type": 8}],
    "cmm": [{"video_path": "a.mp4", "audio_path": "a.wav", "question": "Dog?", "answer": "no", "sub_category": "x"}],
    "msvd-qa": [{"video_id": 7, "question": "who sings?", "answer": "man", "id": 1}],
    "music-avqa": [{"video_id": "00000001", "anser": "yes", **MUSIC_AVQA}],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@given(data=st.data())
def test_question_files(folder, layout, data):
    (folder / "videos").mkdir(exist_ok=True)
    (folder / "youtube_mapping.txt").write_text("abc_1_9 vid7")
    content = data.draw(tables(LAYOUTS[layout]))
    with suppress(InputError):
        dataset = load_dataset(str(saved(folder / "questions.json", content)))
        assert len({question.id for question in dataset.questions}) == len(dataset.questions) > 0
        assert dataset.fingerprint and all(dataset.clip_files(question.video).paths for question in dataset.questions)


CHAT = [{"role": "user", "content": [{"type": "text", "text": "<video>Dog heard? Be brief."}]}]


@given(
    tables([row | {"prediction": "Yes", "error": None} for row in ROWS])
    | json_files({"logs": [{"doc": {"id": 0}, "filtered_resps": ["Yes"], "input": "Dog heard?"}]})
    | json_files([{"videos": ["00001.mp4"], "messages": CHAT, "response": "Yes", "pred": "Yes"}])
)
def test_predictions(folder, content):
    dataset = load_dataset(str(write_json(folder / "questions.json", [row | {"id": n} for n, row in enumerate(ROWS)])))
    with suppress(InputError):
        replies = match_predictions(saved(folder / "predictions", content), dataset, Prompting())
        assert all(isinstance(replies[question.id], Answer | Failure) for question in dataset.questions)


@given(phrases("Yes", "no", "<", ">", "<b>", "*", "-", "'", "_", "/"))
def test_answers(answer):
    reading = parse(answer)
    assert reading is None or (reading in ("Yes", "No") and reading.lower() in answer.lower())


KINDS = "predictions:", "worker:", "openai:", "python:", "a=", "mini", ""
MODEL_WORDS = "m@http://localhost", "~/", "=", ":", "@", "'", '"', "\\", "[", "]", " -m ", "a.py", "lab/model"


@given(st.sampled_from(KINDS), phrases(*MODEL_WORDS))
@example("predictions:", "~nobody-here")
@example("", "~nobody-here")
def test_model_specs(folder, kind, rest):
    with suppress(InputError):
        spec = parse_model(kind + rest, folder)
        assert spec.source and file_name(spec.name)


@given(phrases(".", "%", "%2E", "\\", "a" * 100), phrases(".", "%", "%2E", "\\", "a" * 100))
def test_a_name_becomes_one_file_name_of_its_own(folder, name, other):
    path = folder / "names" / f"{file_name(name)}.json"
    assert saved(path, b"").resolve().parent == folder / "names" and not file_name(name).startswith(".")
    assert (file_name(name) == file_name(other)) == (name == other)


DECODERS = {name: registry.load("decoders", name) for name in registry.names("decoders")}
FIELDS = {key: field.annotation for kind in DECODERS.values() for key, field in kind.model_fields.items()}
CHOICES = {key: get_args(kind) for key, kind in FIELDS.items() if get_origin(kind) is Literal}


@st.composite
def decoder_texts(draw):
    name = draw(st.sampled_from(list(DECODERS)))
    keys = draw(st.lists(st.sampled_from(["alpha", *DECODERS[name].setting_names()]), max_size=3))
    numbers = st.sampled_from(NUMBERS) | st.floats(0, 1).map(str) | st.sampled_from(AWKWARD)
    values = [st.sampled_from(CHOICES[key]) if key in CHOICES else numbers for key in keys]
    sweeps = ["/".join(draw(st.lists(value, min_size=1, max_size=2))) for value in values]
    return f"{name}:" + ",".join(f"{key}={sweep}" for key, sweep in zip(keys, sweeps, strict=True))


@given(decoder_texts() | phrases(*DECODERS, *NUMBERS, ":", ",", "=", "/", "beta"))
@example("vcd:seed=" + TOO_LONG_FOR_INT)
def test_decoders(text):
    decoders = []
    with suppress(InputError):
        decoders = Decoder.sweep(text)
    for decoder in decoders:
        assert Decoder.parse(str(decoder)) == decoder
        assert json.loads(json.dumps(decoder.provenance, allow_nan=False)) == decoder.provenance


@given(phrases("cpu", "cuda", "cuda:", "mps", ",", "+", *NUMBERS))
@example(TOO_LONG_FOR_INT)
def test_devices(text):
    with suppress(InputError):
        assert len({placement.kind for placement in place_replicas(text)}) == 1


@given(phrases("-", "3", "27", *NUMBERS), st.integers(1, 40))
@example(TOO_LONG_FOR_INT, 28)
def test_layer_ranges(text, count):
    with suppress(InputError):
        layers = layers_in(text, count)
        assert set(layers) <= set(range(count))
        assert layers_in(f"{layers[0]}-{layers[-1]}", count) == layers


@given(phrases("K", "m", "GiB", "B", ".", *NUMBERS))
@example(TOO_LONG_FOR_INT)
def test_sizes(text):
    with suppress(InputError):
        assert 0 <= parse_size(text) < float("inf")


@pytest.mark.parametrize("name", ["greedy.json", "lens.json", "results.json"])
@given(data=st.data())
def test_results_that_open_can_be_gated_against_and_written_back(folder, name, data):
    path = saved(folder / "results.json", data.draw(json_files(stored(name))))
    with suppress(InputError):
        for result, sound in zip(read_results(path), read_results(STORED / name), strict=False):
            result.save(folder / "baseline.json")
            assert read_results(folder / "baseline.json") == [result]
            compare(result, sound, Strictness())


@pytest.mark.parametrize("bound", ["NaN", "-Infinity", "1e400"])
def test_a_baseline_whose_interval_could_never_be_left_is_refused(folder, bound):
    text = re.sub(r'"low": [-\d.]+', f'"low": {bound}', (STORED / "lens.json").read_text())
    with pytest.raises(InputError, match="NaN or an infinity"):
        read_results(saved(folder / "lens.json", text.encode()))


@given(json_files(stored("avconflict.json") | {"trained_on": ["0" * 16]}))
def test_training_records(folder, content):
    with suppress(InputError):
        record = read_record(saved(folder / "variant" / "avconflict.json", content).parent)
        write_record(folder / "copy", record)
        assert repr(read_record(folder / "copy")) == repr(record)


INTERVENTION = stored("intervention.json") | {"trained_on": [], "centres": [[0, 1]], "directions": [[1, 0]]}


@given(json_files(INTERVENTION))
@example(json.dumps(INTERVENTION | {"centres": [[0, 1e300]]}).encode())
@example(json.dumps(INTERVENTION | {"centres": [[]], "directions": [[]]}).encode())
def test_interventions(folder, content):
    with suppress(InputError):
        intervention = read_intervention(saved(folder / "fitted" / "intervention.json", content).parent)
        loaded = intervention.load()
        assert loaded.centres.shape == loaded.directions.shape and len(loaded.centres) == len(loaded.layers)
        assert loaded.centres.size and abs(loaded.centres).max() + abs(loaded.directions).max() < float("inf")
        write_intervention(folder / "copy", intervention)
        assert read_intervention(folder / "copy") == intervention


CONFIG = {"model_type": "mini", "parts": {"audio": "."}, "mm_vision_tower": ".", "thinker_config": {"audio_config": {}}}


@given(json_files(CONFIG), st.none() | json_files({"base_model_name_or_path": "base"}))
def test_model_configs(folder, config, adapter_config):
    model = saved(folder / "base" / "config.json", config).parent
    if adapter_config:
        model = saved(folder / "adapter" / "adapter_config.json", adapter_config).parent
    with chdir(folder), suppress(InputError):
        assert folder / "base" / "config.json" in find_checkpoint(str(model)).files


SETTINGS = st.tuples(st.sampled_from(list(Recipe.model_fields)), phrases(*NUMBERS, "[", "]", "{", "true", '"full"'))


@given(st.lists(SETTINGS.map(" = ".join), max_size=3).map("\n".join))
@example("seed = " + "[" * 5000)
@example("seed = " + TOO_LONG_FOR_INT)
def test_recipes(folder, text):
    path = saved(folder / "recipe.toml", text.encode(errors="surrogatepass"))
    with suppress(InputError):
        recipe = load_recipe("actc", "mini", str(path), {})
        lines = [f"{key} = {json.dumps(value)}" for key, value in recipe.model_dump(exclude_none=True).items()]
        assert Recipe(**tomllib.loads("\n".join(lines))) == recipe


GREETING, REPLY = {"protocol": 1, "hears": False}, {"id": 1, "answers": ["Yes"], "error": None}


@given(st.just(json.dumps(GREETING).encode()) | json_files(GREETING), json_files(REPLY))
def test_a_workers_lines(folder, greeting, reply):
    saved(folder / "lines", b"@avconflict %s\n@avconflict %s\n" % (greeting, reply))
    model = parse_model("worker:sh -c 'cat lines; read request'", folder).external
    request = Request("key", None, PLAIN, Prompt("Dog?", 8))
    with suppress(InputError), started_here(model) as running:
        clip = ClipFiles.of(min(DEMO_VIDEOS.iterdir()))
        (result,) = running.answer(ClipRequests(clip, Inputs(), (request,))).values()
        assert isinstance(result, Failure) or result.text.encode().decode() == result.text
