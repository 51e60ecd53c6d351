"""Experts and top-k from Python: faults that other libraries have shipped, and bad input."""

import numpy as np
import pytest
import torch

import mortar
from helpers import as_numpy, assert_same_bits, bits, gaussian
from mortar import Quant
from mortar.calls import moe_formulas
from mortar.checking import assert_kernel
from samples import outputs_of, sample
from torch_kernels import require

INF, NAN = torch.inf, torch.nan


@pytest.fixture(params=[torch.tensor, lambda x: as_numpy(torch.tensor(x))], ids=["torch", "numpy"])
def array(request):
    return request.param


def route(logits, top_k, **options):
    return mortar.moe_route(logits, top_k, scoring="sigmoid", renormalize=True, **options)


def test_no_expert_is_chosen_twice(array):
    _, ids = route(array([[0.0] * 4]), 3, bias=array([-INF, 0, -INF, -INF]))
    assert ids.tolist() == [[1, 0, 2]]


def test_a_dropped_group_does_not_win(array):
    _, ids = route(array([[0.0] * 4]), 2, bias=array([-1.0, -2, -3, -4]), groups=2)
    assert ids.tolist() == [[0, 1]]


@pytest.mark.parametrize("rows", [1, 300])
def test_ties_do_not_follow_the_batch(array, rows):
    _, ids = route(array([[0.5] * 12] * rows), 5, groups=3, top_groups=2)
    assert ids.tolist() == [[0, 1, 2, 3, 4]] * rows


def test_the_bias_does_not_swallow_the_weight(array):
    weights, _ = route(array([[-17.0, -18, -30], [-200] * 3]), 2, bias=array([12.0, 12, 0]))
    assert weights.flatten().tolist() == pytest.approx([0.7311, 0.2689, 0, 0], abs=5e-5)


def test_a_nan_spoils_its_own_row_alone(array):
    weights, ids = route(array([[0, 1, NAN], [0, 1, 1]]), 2)
    assert ids.tolist() == [[0, 1], [1, 2]]
    np.testing.assert_array_equal(weights, [[NAN, NAN], [0.5, 0.5]])


def test_five_experts(array):
    found = mortar.moe_sort(array([[4, 0], [0, 2], [4, 2]]), 5)
    assert found.offsets.tolist() == [0, 2, 2, 4, 4, 6]
    assert found.routes.tolist() == [1, 2, 3, 5, 0, 4]
    assert found.places.tolist() == [[4, 0], [1, 2], [5, 3]]
    assert found.block_experts.tolist() == [0, 0, 2, 2, 4, 4]


def test_unwritten_rows_are_not_summed(array):
    places = mortar.moe_sort(array([[1, -1], [-1, -1]]), 2).places
    y, weights = array([[4], [NAN], [NAN], [NAN]]), array([[0.5] * 2] * 2)
    assert mortar.moe_combine(y, weights, places).tolist() == [[2], [0]]


def test_top_k_keeps_exactly_k_of_equals(array):
    assert mortar.top_k_indices(array([[1.0, 2, 1, 1, 0]]), 2).tolist() == [[0, 1]]


def test_a_crowded_radix_bin(array):
    scores = array([[1 + i * 2.0**-20 for i in range(20_000)]])
    assert mortar.top_k_indices(scores, 2048).tolist() == [list(range(17_952, 20_000))]


@pytest.mark.parametrize(
    ("quant", "scale"),
    [
        (Quant("e4m3", 32, pow2=True, scale_layout="packed"), None),
        (Quant("e4m3", "static"), 0.5),
        (Quant("nvfp4", scale_layout="swizzled"), 0.01),
    ],
)
def test_a_quantising_permutation_equals_the_two_calls(quant, scale):
    x, routes = gaussian(3, 128), torch.tensor([5, 0, 6, 2, 2])
    expected = mortar.quantize(mortar.moe_permute(x, routes, 2), quant, scale=scale)
    assert_same_bits(mortar.moe_permute(x, routes, 2, quant=quant, scale=scale), expected)


def test_counts_may_be_numpys():
    ids = route(gaussian(3, 8), np.int64(2))[1]
    assert len(mortar.moe_sort(ids, np.uint8(255), block=np.uint8(200)).routes) == 1200


@pytest.mark.parametrize("strict", [False, True])
def test_k_may_follow_a_traced_size(strict):
    class Half(torch.nn.Module):
        def forward(self, scores):
            return mortar.top_k_indices(scores, scores.shape[1] // 2)

    sizes = [{1: torch.export.Dim.DYNAMIC}]
    program = torch.export.export(Half(), (gaussian(3, 8),), dynamic_shapes=sizes, strict=strict)
    assert_same_bits(program.module()(gaussian(3, 20)), Half()(gaussian(3, 20)))


def huge(*shape, dtype=torch.float32):
    return torch.zeros((), dtype=dtype).expand(shape)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("moe_route", {"top_k": 17}, "top_k is 17"),
        ("moe_route", {"top_k": 33, "groups": 1, "top_groups": 1}, "top_k is 33"),
        ("moe_route", {"top_k": 2**40}, "top_k is 1099511627776"),
        ("moe_route", {"top_k": 2.0}, "top_k is 2.0"),
        ("moe_route", {"groups": 5}, "groups is 5"),
        ("moe_route", {"top_groups": 9}, "top_groups is 9"),
        ("moe_route", {"scoring": "tanh"}, "scoring is 'tanh'"),
        ("moe_route", {"ids": torch.full((5, 4), 32)}, "ids.* 32"),
        ("moe_route", {"logits": huge(2**40)}, "logits "),
        ("moe_sort", {"ids": torch.full((5, 4), 8)}, "ids.* 8"),
        ("moe_sort", {"expert_map": torch.full((8,), 4)}, "expert_map.* 4"),
        ("moe_sort", {"experts": 2**40}, "experts is"),
        ("moe_sort", {"block": 0}, "block is 0"),
        ("moe_sort", {"ids": huge(2**36, 8, dtype=torch.int32)}, "ids "),
        ("moe_permute", {"top_k": 1}, "routes"),
        ("moe_permute", {"scale": 1.0}, "scale is given"),
        ("moe_permute", {"x": huge(2**40)}, "x "),
        ("moe_combine", {"places": torch.full((5, 4), 20)}, "places.* 20"),
        ("moe_combine", {"places": None}, "y "),
        ("moe_combine", {"shared": None}, "shared "),
        ("top_k_indices", {"k": 2**40}, "k is"),
        ("top_k_indices", {"k": -1}, "k is -1"),
        ("top_k_indices", {"ends": torch.full((5,), 33)}, "ends.* 33"),
        ("top_k_indices", {"block_size": 0}, "block_size is 0"),
    ],
)
@pytest.mark.parametrize("has_out", [False, True])
def test_bad_input_is_named_and_nothing_is_written(name, change, message, has_out):
    function, arguments = sample(name)
    out = function(**arguments)
    for each in outputs_of(out):
        bits(each)[...] = 0x55
    with pytest.raises(mortar.Error, match=f"^{name}: {message}"):
        function(**arguments | change, out=out if has_out else None)
    assert all((bits(each) == 0x55).all() for each in outputs_of(out))


@pytest.mark.parametrize(
    ("name", "count"), [("moe_route", "top_k"), ("moe_sort", "experts"), ("top_k_indices", "k")]
)
def test_out_must_agree_with_the_count(name, count):
    function, arguments = sample(name)
    with pytest.raises(mortar.Error, match=f"^{name}: {count} is 5; expected out's"):
        function(**arguments | {count: 5}, out=function(**arguments))


def plain_router(logits, top_k, **options):
    require(not logits.isnan().any() and not {"out", "ids", "expert_scales"} & options.keys())
    return moe_formulas.moe_route(logits, top_k, **options)


def test_check_passes_a_router_only_if_it_keeps_equals_in_order(monkeypatch, tmp_path):
    options = {"dtypes": ["bf16"], "isolate": False, "save_to": tmp_path}
    assert not mortar.check("moe_route", plain_router, quick=True, **options).passed

    def stable(x, k):
        return [each[..., :k] for each in x.sort(descending=True, stable=True)]

    monkeypatch.setattr(torch.Tensor, "topk", stable)
    assert assert_kernel("moe_route", plain_router, **options).count("passed") > 80


def plain_sort(ids, experts):
    require((ids >= 0).all())
    return moe_formulas.moe_sort(ids, experts)


def plain_combine(y, weights, places=None):
    require(places is not None and (places >= 0).all())
    return (y[places].double() * weights[..., None]).sum(1).to(y.dtype)


@pytest.mark.parametrize(
    ("name", "kernel"), [("moe_sort", plain_sort), ("moe_combine", plain_combine)]
)
def test_check_passes_plain_pytorch(name, kernel):
    assert assert_kernel(name, kernel, quick=True, isolate=False).count("passed") > 15
