"""Each quicker kernel against the plain formula in float64, or the stock module."""

import copy
import threading
from itertools import accumulate, pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from peft import LoraConfig, inject_adapter_in_model
from support.attending import by_formula, drawn
from support.replica_tasks import memory_after_products
from torch import nn
from transformers import Qwen2Config
from transformers.models.qwen2.modeling_qwen2 import Qwen2MLP, Qwen2RMSNorm

from avconflict.harness.compute.devices import Placement
from avconflict.harness.compute.replicas import Replica, stop_replicas
from avconflict.models.kernels import tiles
from avconflict.models.kernels.linear import OneDnnLinear, onednn_dtypes, use_onednn
from avconflict.models.kernels.patches import PatchProjection, project_patches
from avconflict.models.kernels.rows import ROWS_THAT_REPAY_A_COPY, split_rows
from avconflict.models.kernels.windows import window_attention
from avconflict.models.threads import readers

needs_onednn = pytest.mark.skipif(not onednn_dtypes(), reason="needs a processor with AVX2")
seeded = settings(max_examples=25, derandomize=True, deadline=None)


def causal(queries, keys):
    return torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)


@pytest.fixture
def left_to_torch(monkeypatch):
    """The bands of queries that tiles could not do."""
    calls, stock = [], tiles.scaled_dot_product_attention
    monkeypatch.setattr(tiles, "scaled_dot_product_attention", lambda *a, **k: calls.append(1) or stock(*a, **k))
    return calls


@needs_onednn
@seeded
@given(st.integers(1, 3), st.integers(1, 2), st.integers(1, 40), st.integers(0, 60), st.booleans(), st.integers(1, 2))
def test_tiles_equal_softmax_however_they_fall(group, key_heads, queries, earlier, is_causal, copies):
    states = drawn(group * key_heads, key_heads, queries, queries + earlier, spread=3, copies=copies)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "TILE_ROWS", 12)
        patch.setattr(tiles, "TILE_ROW_BYTES", 64)
        patch.setattr(tiles, "scaled_dot_product_attention", None)
        found = tiles.tiled_attention(*states, None, causal=is_causal)
    expected = by_formula(*states, causal(queries, queries + earlier) | (not is_causal))
    torch.testing.assert_close(found.double(), expected, rtol=0, atol=2e-5)


@needs_onednn
@pytest.mark.parametrize(
    ("above_the_first", "is_left"), [(-200, False), (0, False), (28, False), (40, True), (900, True)]
)
def test_tiles_leave_to_torch_only_the_rows_whose_scores_are_too_high(left_to_torch, above_the_first, is_left):
    query, key, value = drawn(1, 1, 600, 600)
    query[..., 0], key[..., 0] = 0, 1
    query[0, 0, 590, 0], key[0, 0, 0] = 4 * above_the_first, 0
    found = tiles.tiled_attention(query, key, value, None, causal=True)
    torch.testing.assert_close(found.double(), by_formula(query, key, value, causal(600, 600)), rtol=0, atol=2e-5)
    assert len(left_to_torch) == is_left


@pytest.mark.skipif(torch.bfloat16 not in onednn_dtypes(), reason="needs bfloat16 in oneDNN")
def test_tiles_in_bfloat16_stay_as_close_to_float32_as_torch_does_where_keys_share_a_large_bias(left_to_torch):
    """As Qwen's do. Scores that were rounded to bfloat16 would be off by whole units."""
    query, key, value = drawn(4, 2, 600, 600, size=128, spread=3)
    key = key + 30
    halves, expected = [own.bfloat16() for own in (query, key, value)], by_formula(query, key, value, causal(600, 600))
    stock = nn.functional.scaled_dot_product_attention(*halves, is_causal=True, enable_gqa=True)
    error = (tiles.tiled_attention(*halves, None, causal=True) - expected).abs().mean()
    assert error < 1.1 * (stock - expected).abs().mean()
    assert not left_to_torch


@needs_onednn
def test_a_damaged_key_spoils_the_output_of_tiles_too():
    query, key, value = drawn(1, 1, 600, 600)
    key[0, 0, 7] = torch.nan
    assert tiles.tiled_attention(query, key, value, None, causal=True)[0, 0, 7:].isnan().all()


@seeded
@given(st.lists(st.sampled_from([1, 4, 6, 520]), min_size=1, max_size=5))
def test_windows_grouped_by_length_equal_one_call_for_each(lengths):
    bounds, states = [0, *accumulate(lengths)], drawn(2, 2, sum(lengths), sum(lengths))
    found, _ = window_attention(None, *states, cu_seq_lens_q=torch.tensor(bounds), scaling=16**-0.5)
    each = [by_formula(*(own[:, :, a:b] for own in states), torch.tensor(True)) for a, b in pairwise(bounds)]
    torch.testing.assert_close(found.double(), torch.cat(each, dim=2).transpose(1, 2), rtol=0, atol=2e-5)


def both_mlps(dtype=torch.float32, adapted=False):
    torch.manual_seed(0)
    stock = Qwen2MLP(Qwen2Config(hidden_size=32, intermediate_size=4096, num_attention_heads=2, num_key_value_heads=1))
    ours = copy.deepcopy(stock.to(dtype).requires_grad_(False))
    use_onednn(ours)
    split_rows(ours)
    for own in (stock, ours) if adapted else ():
        torch.manual_seed(1)
        inject_adapter_in_model(LoraConfig(target_modules=["up_proj", "down_proj"], init_lora_weights=False), own)
    return stock, ours


@needs_onednn
@pytest.mark.parametrize("adapted", [False, True])
@pytest.mark.parametrize("rows", [600, ROWS_THAT_REPAY_A_COPY + 1])
@pytest.mark.parametrize("dtype", onednn_dtypes())
def test_an_mlp_in_parts_equals_the_stock_one_and_keeps_no_copy(monkeypatch, dtype, rows, adapted):
    stock, ours = both_mlps(dtype, adapted)
    states, parts, activation = torch.randn(1, rows, 32).to(dtype), [], ours.act_fn.forward
    monkeypatch.setattr(ours.act_fn, "forward", lambda part: parts.append(part) or activation(part))
    with torch.no_grad():
        found, expected = ours(states).float(), stock(states).float()
    assert (found - expected).norm() < {torch.float32: 1e-5, torch.bfloat16: 2**-8}[dtype] * expected.norm()
    assert len(parts) > 1
    assert [layer.blocked for layer in ours.modules() if isinstance(layer, OneDnnLinear)] == [None] * 3


@needs_onednn
def test_a_hook_within_an_mlp_sees_all_rows_at_once():
    _, ours = both_mlps()
    seen = []
    with torch.no_grad(), ours.down_proj.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape)):
        ours(torch.randn(1, 600, 32))
    assert seen == [(1, 600, 4096)]


@needs_onednn
def test_a_copy_of_a_split_mlp_uses_its_own_weights():
    _, ours = both_mlps()
    copied, states = copy.deepcopy(ours), torch.randn(1, 600, 32)
    with torch.no_grad():
        copied.down_proj.weight.zero_()
        assert ours(states).any()
        assert not copied(states).any()


@pytest.mark.parametrize("shape", [(4096,), (600, 4096), (2, 600, 4096)])
def test_a_norm_in_parts_equals_the_stock_one(shape):
    norm, states = Qwen2RMSNorm(4096), torch.randn(shape, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        expected = norm(states)
        split_rows(norm)
        assert "forward" in vars(norm)
        torch.testing.assert_close(norm(states), expected)


@pytest.mark.parametrize("frames", [2, 4])
def test_a_patch_projection_equals_the_convolution(frames):
    torch.manual_seed(0)
    layer, patches = nn.Conv3d(3, 5, (2, 4, 4), stride=(2, 4, 4)), torch.randn(7, 3, frames, 4, 4)
    expected = layer(patches)
    project_patches(layer)
    assert isinstance(layer, PatchProjection)
    torch.testing.assert_close(layer(patches), expected)


def test_a_cpus_readers_end_with_the_reading_so_that_their_workers_do():
    with readers(Placement(("cpu",), 2)) as threads:
        reader = threads.submit(threading.current_thread).result()
    reader.join(10)
    assert not reader.is_alive()


@needs_onednn
def test_a_replicas_memory_stops_growing_with_the_number_of_shapes():
    replica = Replica(Placement(("cpu",), 1))
    try:
        start, early, late = replica.submit(memory_after_products, range(1000, 399, -1)).result()[::300]
    finally:
        stop_replicas([replica])
    assert late - early < (early - start) / 2
