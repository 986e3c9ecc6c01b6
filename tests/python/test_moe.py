"""A mixture of experts' dispatch and combine, on NumPy's arrays."""

import gc

import numpy as np
import pytest
from job import on_ranks

import gyre

EXPERTS, TOP_K, HIDDEN = 6, 2, 128


def batch(rank):
    random = np.random.default_rng(rank)
    tokens = 5 - 2 * rank
    ids = random.integers(-1, EXPERTS, (tokens, TOP_K))
    return random.normal(size=(tokens, HIDDEN)).astype("f"), ids, random.random(ids.shape, "f")


def rows_of(expert, size, column=0):
    batches = [batch(rank) for rank in range(size)]
    return np.concatenate([each[column][(each[1] == expert).any(1)] for each in batches])


def int32(*values):
    return np.array(values, np.int32)


@on_ranks(3)
async def test_tokens_come_back_from_their_experts(comm):
    moe = await comm.moe_async(EXPERTS, TOP_K, 5, HIDDEN, "float32")
    assert (moe.local_experts, moe.capacity) == (2, 30)
    x, ids, weights = batch(comm.rank)
    rows, counts, offsets = np.zeros((30, HIDDEN), "f"), int32(0, 0), int32(0, 0, 0)
    results = np.from_dlpack(moe.buffer)
    assert results.shape == rows.shape
    expected = (x[:, None] * np.float32(ids + 1)[..., None] * weights[..., None]).sum(1)

    def run_experts():
        for local, (start, count) in enumerate(zip(offsets, counts, strict=False)):
            expert = 2 * comm.rank + local
            assert np.array_equal(rows[start : start + count], rows_of(expert, 3))
            results[start : start + count] = rows[start : start + count] * (expert + 1)

    assert moe.dispatch(x, ids, rows, counts, offsets=offsets) == (rows, counts)
    run_experts()
    assert np.array_equal(moe.combine(results, weights, np.ones_like(x)), expected)

    await moe.dispatch_send_async(x, ids.astype(np.int32))
    await moe.dispatch_recv_async(rows, counts, offsets=offsets)
    run_experts()
    moe.combine_send(results.copy())
    assert np.array_equal(await moe.combine_recv_async(weights, np.ones_like(x)), expected)


@on_ranks(2)
def test_tables_move_and_mask_experts_and_scales_follow_their_rows(comm):
    moe = comm.moe(
        EXPERTS, TOP_K, 5, 8, np.float16, token_bytes=512, scale_bytes=8, layout="padded"
    )
    x, ids, scales = batch(comm.rank)
    rows, got, counts = np.zeros((3, 10, HIDDEN), "f"), np.zeros((3, 10, 2), "f"), int32(9, 9, 9)
    tables = {"placement": int32(5, 4, -1, 2, 1, 0), "rank_map": int32(-1, 0)}
    live = int32(5 if comm.rank == 0 else 0)
    moe.dispatch(x, ids, rows, counts, scales=scales, out_scales=got, live_count=live, **tables)
    assert list(counts) == ([0, 0, 0] if comm.rank else [0, len(rows_of(1, 1)), len(rows_of(0, 1))])
    if comm.rank == 0:
        assert np.array_equal(rows[2, : counts[2]], rows_of(0, 1))
        assert np.array_equal(got[2, : counts[2]], rows_of(0, 1, column=2))
    sums = moe.combine(np.ones((30, 8), np.float16), None, np.ones((len(x), 8), np.float16))
    assert np.array_equal(sums[:, 0], np.isin(ids, [0, 1]).sum(1) * (comm.rank == 0))


@on_ranks(1)
def test_bad_arguments_are_refused_and_harm_nothing(comm):
    with pytest.raises(gyre.InvalidError, match=r"spec\.hidden is 100"):
        comm.moe(EXPERTS, TOP_K, 5, 100, "float32", cast_to_fp8=True)
    with pytest.raises(TypeError, match="need floats"):
        comm.moe(EXPERTS, TOP_K, 5, HIDDEN, "complex64")
    moe = comm.moe(EXPERTS, TOP_K, 5, HIDDEN, "float32", cast_to_fp8=True)
    x, ids, weights = batch(0)
    good = {"x": x, "ids": ids, "out": np.zeros((10, HIDDEN), "B"), "counts": int32(*[0] * 6)}
    good["out_scales"] = np.zeros((10, 1), "f")
    for error, text, change in [
        (TypeError, "x is float64", {"x": x.astype("d")}),
        (ValueError, "x needs rows of 128", {"x": x.reshape(10, -1)}),
        (TypeError, "ids is float32", {"ids": weights}),
        (ValueError, "ids has 4 rows, but needs 5", {"ids": ids[:4]}),
        (gyre.InvalidError, "an expert id is 6", {"ids": np.full_like(ids, 6)}),
        (ValueError, "out has 9 rows", {"out": good["out"][:9]}),
        (TypeError, "needs float8_e4m3fn", {"out": good["out"].view("b")}),
        (TypeError, "out_scales", {"out_scales": None}),
        (ValueError, "no such scales", {"scales": weights}),
        (ValueError, "placement has 2 rows", {"placement": int32(0, 1)}),
    ]:
        with pytest.raises(error, match=text):
            moe.dispatch(**good | change)
    with pytest.raises(gyre.UsageError, match="out of order"):
        moe.combine_recv(weights, x)
    moe.dispatch(**good)
    first = next(expert for expert in range(EXPERTS) if good["counts"][expert])
    assert good["out_scales"][0, 0] == abs(rows_of(first, 1)[0]).max() / np.float32(448)

    view = np.from_dlpack(moe.buffer)
    del moe
    gc.collect()
    assert not view.any()
