"""The fast probes against hooks that run the whole stock model again, one question at a time."""

import weakref
from functools import partial

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from support.suite import DEMO_VIDEOS
from support.tiny_gemma import write_gemma4
from support.tiny_mini import write_tiny_mini
from support.tiny_omni import write_qwen3_omni, write_qwen25_omni

from avconflict.harness.base.errors import InputError
from avconflict.harness.compute.devices import Placement
from avconflict.harness.data.prompting import Prompt
from avconflict.harness.mechanism.probes import Probe, ProbedClip, ProbeJob, decode_array, encode_array
from avconflict.harness.media.clip import Clip
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.checkpoints import find_checkpoint
from avconflict.harness.model.decoders import PLAIN
from avconflict.harness.model.interventions import Intervention
from avconflict.harness.model.jobs import ClipRequests, Job, Request
from avconflict.harness.model.variants import Fusion
from avconflict.models import runner
from avconflict.models.engine import Query, generate
from avconflict.models.intervention import damp, intervening
from avconflict.models.loading import load_family
from avconflict.models.probes import heads, lens, patching, readout, steering
from avconflict.models.probes.subject import Subject
from avconflict.models.probes.subject import run as run_probe
from avconflict.models.probes.trace import Trace
from avconflict.models.tokens import Modality, join

WRITERS = {"mini": write_tiny_mini, "qwen2.5": write_qwen25_omni, "qwen3": write_qwen3_omni, "gemma": write_gemma4}
PROMPTS = ("Is the dog visible in the video?", "Rain?")
FIRST = min(DEMO_VIDEOS.iterdir())
TWIN = next(p for p in DEMO_VIDEOS.iterdir() if p != FIRST and Clip(p).picture_key == Clip(FIRST).picture_key)
CLIP = ProbedClip(FIRST, PROMPTS)


@pytest.fixture(scope="module", params=WRITERS)
def subject(request, tmp_path_factory):
    folder = WRITERS[request.param](tmp_path_factory.mktemp("probed"))
    subject = Subject(load_family(find_checkpoint(str(folder)).base, "float32", ["cpu"]))
    subject.use(None, Inputs(frames=2))
    return subject


@pytest.fixture(autouse=True)
def no_lead_in(monkeypatch):
    monkeypatch.setattr(readout, "MAX_LEAD_IN", 0)
    with torch.no_grad():
        yield


only_mini = pytest.mark.parametrize("subject", ["mini"], indirect=True)


def naive(subject, prompt, module=None, edit=None, path=FIRST):
    """The last position's logits from the stock attention, with `edit` applied to the module's input."""
    family, prefix = subject.family, subject.prefix(path)
    ids = family.question_ids(prompt, subject.inputs)
    tokens = join([prefix, family.text(ids, range(prefix.next_position, prefix.next_position + len(ids)))])

    def hook(_, inputs):
        activation = inputs[0].clone()
        edit(activation[0], len(prefix))
        return activation, *inputs[1:]

    with module.register_forward_pre_hook(hook) if module else torch.no_grad():
        mask = torch.ones(1, len(tokens), dtype=torch.long)
        states = family.stack(**family.stack_inputs(tokens), attention_mask=mask, use_cache=False).last_hidden_state
    return family.logits(states[0, -1])


def gap(subject, logits):
    return pytest.approx(float(subject.readout.gap(logits)), abs=1e-4)


def o_proj(subject, layer):
    return subject.family.layers[layer].self_attn.o_proj


def head_columns(subject, layer, head):
    size = o_proj(subject, layer).in_features // subject.family.stack.config.num_attention_heads
    return slice(head * size, (head + 1) * size)


@pytest.fixture
def causal(subject, monkeypatch):
    """The naive side has no masks for blocks that attend both ways; the families' own tests cover those."""
    monkeypatch.setattr(subject.family, "blocks", lambda prefix: None)
    return subject


@pytest.mark.parametrize("text_only", [False, True])
def test_ablation_equals_a_naive_hook(causal, text_only):
    subject, layers = causal, list(range(len(causal.family.layers)))
    means = heads.means(subject, Probe("means", (CLIP,), {"layers": layers, "text_only": text_only}))
    chosen = [(layer, head) for layer in layers for head in (0, 1)]
    result = heads.ablations(subject, Probe("", (CLIP,), {"heads": chosen, "text_only": text_only, "seed": 0}, means))

    for (layer, head), fast in zip(chosen, result["ablated"], strict=True):
        seen, columns = [], head_columns(subject, layer, head)
        for prompt in PROMPTS:
            naive(
                subject,
                prompt,
                o_proj(subject, layer),
                lambda x, start, seen=seen: seen.append(x[start * text_only :].clone()),
            )

        def ablate(x, start, columns=columns, mean=torch.cat(seen).mean(0)):  # noqa: B008
            x[start * text_only :, columns] = mean[columns]

        assert [value for value, _ in fast] == [
            gap(subject, naive(subject, p, o_proj(subject, layer), ablate)) for p in PROMPTS
        ]
    assert result["ablated"][0] != result["clean"] and result["ablated"][0] != result["random"][0]


def test_the_last_layers_lens_is_the_models_logits(causal):
    subject, trace = causal, lens.lens_trace(causal, CLIP)
    for question, prompt in enumerate(PROMPTS):
        torch.testing.assert_close(lens.lens_logits(trace)[question, -1], naive(subject, prompt), atol=1e-4, rtol=0)


def test_patching_equals_a_naive_hook(causal):
    subject, last = causal, len(causal.family.layers) - 1
    result = patching.run(subject, Probe("", (CLIP, ProbedClip(TWIN, ())), {"heads": [(last, 1)]}))
    modality = subject.prefix(FIRST).modality
    sites = {
        "audio 1": (subject.family.layers[1], ((modality == Modality.AUDIO).nonzero()[:, 0], slice(None))),
        "text 1": (subject.family.layers[1], (slice(len(modality), None), slice(None))),
        f"L{last}H1": (o_proj(subject, last), (slice(None), head_columns(subject, last, 1))),
    }
    for name, (module, where) in sites.items():
        for prompt, fast in zip(PROMPTS, result["patched"][name], strict=True):
            source = []
            naive(subject, prompt, module, lambda x, _, source=source: source.append(x.clone()), path=TWIN)
            patch = partial(
                lambda x, _, where, source: x.__setitem__(where, source[0][where]), where=where, source=source
            )
            assert fast == gap(subject, naive(subject, prompt, module, patch))
    assert result["agreeing"] != result["conflicting"]
    if "per_layer_inputs" not in subject.prefix(FIRST).extras:  # Gemma feeds the sound into every layer again.
        assert result["patched"]["audio 0"] == pytest.approx(result["agreeing"], abs=1e-4)


@pytest.mark.parametrize("text_only", [False, True])
def test_the_screen_is_the_slope_of_ablation(causal, text_only):
    subject, scope = causal, {"layers": [0, 1], "text_only": text_only}
    means = heads.means(subject, Probe("", (CLIP,), scope))
    estimates = heads.screen(subject, Probe("", (CLIP,), scope, means))
    for layer in (0, 1):
        columns, mean = head_columns(subject, layer, 1), torch.from_numpy(decode_array(means[str(layer)]))

        def nudge(x, start, step, columns=columns, mean=mean):
            x[start * text_only :, columns] = x[start * text_only :, columns].lerp(mean[columns], step)

        ends = [
            naive(subject, PROMPTS[1], o_proj(subject, layer), partial(nudge, step=step)) for step in (0.002, -0.002)
        ]
        slope = float(subject.readout.gap(ends[0]) - subject.readout.gap(ends[1])) / 0.004
        assert estimates[1][layer][1] == pytest.approx(slope, rel=0.03, abs=5e-3)


@only_mini
def test_a_random_ablation_moves_a_head_exactly_as_far(subject):
    torch.manual_seed(0)
    family, activation, mean = subject.family, torch.randn(5, 32), torch.randn(32)
    real = heads.ablate(family, 2, mean, activation, slice(None)) - activation
    random = heads.ablate_at_random(family, 2, mean, 7, activation, slice(None)) - activation
    torch.testing.assert_close(real.norm(dim=1), random.norm(dim=1))
    assert torch.equal(real == 0, random == 0) and not torch.allclose(real, random)


@pytest.mark.parametrize("kind", ["steer", "damp"])
def test_a_sweep_and_generation_apply_an_intervention_as_a_naive_hook_does(causal, kind):
    subject, family = causal, causal.family
    centre, direction = torch.randn(2, 1, family.stack.config.hidden_size, generator=torch.Generator().manual_seed(0))
    arrays = {"centres": encode_array(centre.numpy()), "directions": encode_array(direction.numpy())}
    settings = {"layers": [0], "trials": [(kind, 0.5, "directions")]}
    (((swept, _), _),) = steering.sweep(subject, Probe("", (CLIP,), settings, arrays))["trials"]

    def intervene(x, start):
        along = (x[start:] - centre) @ direction.T / direction.square().sum()
        x[start:] += 0.5 * direction * (1 if kind == "steer" else -along)

    expected = naive(subject, PROMPTS[0], family.layers[1], intervene)
    assert swept == gap(subject, expected)
    with intervening(family, Intervention(kind, 0.5, [0], centre.numpy(), direction.numpy())):
        query = Query(family.question_ids(PROMPTS[0], subject.inputs), 2)
        (answer,) = generate(family, [(subject.prefix(FIRST), [query])], top=1)
    assert answer.top[0] == [(int(expected.argmax()), pytest.approx(float(expected.max()), abs=1e-4))]


def test_full_damping_leaves_nothing_along_the_direction():
    states = torch.tensor([[3.0, 5], [-1, 7]])
    assert damp(states, torch.tensor([2.0, 0]), torch.tensor([1.0, 0]), 1).tolist() == [[1, 5], [1, 7]]


@only_mini
def test_survival_by_hand_with_and_without_the_time_embedding(subject, monkeypatch):
    family = subject.family
    connector = family.copy_connector(family.connector, Fusion(form="paired", steps=2))
    connector.time_embedding.normal_(mean=3, generator=torch.Generator().manual_seed(0))
    monkeypatch.setattr(family, "connector", connector)
    found = lens.run(subject, Probe("", (CLIP,)))["survival"]

    prefix = subject.prefix(FIRST)
    states = family.stack(inputs_embeds=prefix.embeds[None], output_hidden_states=True).hidden_states[1][0].numpy()
    for kind, shift in {"raw": 0, "corrected": connector.time_embedding.numpy()}.items():
        video, audio = ((states[prefix.modality == m] - shift).mean(0) for m in (Modality.VIDEO, Modality.AUDIO))
        assert found[kind][0] == pytest.approx(video @ audio / np.linalg.norm(video) / np.linalg.norm(audio), abs=1e-4)
    assert abs(found["raw"][0] - found["corrected"][0]) > 0.01


@only_mini
@pytest.mark.parametrize(("measure", "rows"), [(lens.run, len(PROMPTS) + 2), (steering.fit, 2), (heads.means, 1)])
def test_what_a_probe_keeps_of_a_layer_does_not_grow_with_the_clip(subject, measure, rows, monkeypatch):
    traces, trace = [], subject.trace
    monkeypatch.setattr(subject, "trace", lambda *arguments: traces.append(trace(*arguments)) or traces[-1])
    measure(subject, Probe("", (CLIP,), {"layers": [0, 1], "text_only": False}))
    kept = {state.untyped_storage().nbytes() // state.element_size() for state in traces[0].states.values()}
    assert kept == {rows * subject.family.stack.config.hidden_size}


@only_mini
def test_markup_before_the_first_word_becomes_part_of_the_question(subject, monkeypatch):
    monkeypatch.setattr(readout, "MAX_LEAD_IN", 3)
    ids = subject.family.question_ids(PROMPTS[0], subject.inputs)
    (answer,) = generate(subject.family, [(subject.prefix(FIRST), [Query(ids, 2)])])
    monkeypatch.setattr(subject.readout, "text", lambda token: "**" if token == answer.tokens[0] else "Yes")
    trace = subject.trace(FIRST, PROMPTS[:1], [])
    assert trace.questions == [[*ids, answer.tokens[0]]] and int(trace.logits.argmax()) == answer.tokens[1]


@only_mini
@pytest.mark.parametrize("measure", [heads.means, steering.fit])
def test_a_probe_over_many_clips_holds_one_pass_at_a_time(subject, measure, monkeypatch):
    alive, counts, start = weakref.WeakSet(), [], Trace.__init__

    def counted(trace, *arguments, **options):
        alive.add(trace)
        counts.append(len(alive))
        start(trace, *arguments, **options)

    monkeypatch.setattr(Trace, "__init__", counted)
    monkeypatch.setattr(readout, "MAX_LEAD_IN", 1)
    monkeypatch.setattr(subject.readout, "_leads_in", lambda token: True)
    measure(subject, Probe("", (CLIP, CLIP), {"layers": [0], "text_only": False}))
    assert counts == [1] * 4


@only_mini
def test_a_probe_past_the_position_limit_is_refused(subject, monkeypatch):
    monkeypatch.setattr(subject.family.stack.config, "max_position_embeddings", 20)
    with pytest.raises(InputError, match="positions, but the model has 20"):
        lens.run(subject, Probe("", (CLIP,)))


def test_answers_and_probes_share_one_load_in_any_order_and_let_it_go(tmp_path):
    base, cpu, inputs = (
        find_checkpoint(str(write_qwen25_omni(tmp_path / "base"))).base,
        Placement(("cpu",), 1),
        Inputs(frames=2),
    )
    config = LoraConfig(r=2, target_modules=["o_proj"], init_lora_weights=False)
    get_peft_model(load_family(base, "float32", ["cpu"]).model, config).save_pretrained(tmp_path / "tuned")
    tuned, scope = find_checkpoint(str(tmp_path / "tuned")), {"layers": [0], "text_only": False}

    def answer():
        wanted = ClipRequests(ClipFiles.of(FIRST), inputs, (Request("", tuned, PLAIN, Prompt("Rain?", 1)),))
        outcome = runner.run(Job((wanted,), "float32"), cpu)
        return outcome.replies[""].tokens, outcome.work.model_loads

    def probe(name, given=None, dtype="float32"):
        result, work = run_probe(ProbeJob("", tuned, Probe(name, (CLIP,), scope, given or {}), inputs, dtype), cpu)
        return result, work.model_loads

    (tokens, first), (means, second) = answer(), probe("means")
    effects, third = probe("screen", means)  # Its backward pass goes through the adapter that the answer loaded.
    assert (first, second, third, answer()) == (1, 0, 0, (tokens, 0))
    assert np.shape(effects) == (2, 1, 2)
    held = weakref.ref(*runner.kept_with_family)
    assert (probe("shape", dtype="bfloat16")[1], held()) == (1, None)
