"""Sound kernels pass `mortar.check`, and have their true rounding named."""

import functools

import pytest
import torch
from torch._inductor.async_compile import AsyncCompile, get_compile_threads

import mortar
import torch_kernels
from mortar import Rounding
from mortar.calls.operators import OPERATORS
from mortar.checking import assert_kernel
from torch_kernels import require

NORM, ROPE, GATE, RESIDUAL, HANDOFF = Rounding
NONE = Rounding.ONCE


def test_every_operator_is_covered():
    modules = {name: getattr(value, "__module__", "") for name, value in vars(mortar).items()}
    assert set(OPERATORS) == {
        name for name in modules if str(modules[name]).startswith("mortar.ops.")
    }


@pytest.mark.parametrize("name", OPERATORS)
def test_mortar_passes_every_case(name):
    report = assert_kernel(name, getattr(mortar, name), strict=True, isolate=False)
    assert report.count("passed") == len(report.cases) > 20
    assert report.observed == OPERATORS[name].flags
    assert report.rounding == Rounding.STAGED & report.observed


@pytest.mark.parametrize("preset", ["EAGER", "ONCE"])
@pytest.mark.parametrize("name", [name for name, operator in OPERATORS.items() if operator.flags])
def test_mortars_other_presets_are_named(name, preset):
    kernel = functools.partial(getattr(mortar, name), rounding=Rounding[preset])
    report = assert_kernel(name, kernel, strict=True, dtypes=["f16"], isolate=False)
    assert report.observed == OPERATORS[name].flags
    assert report.rounding == Rounding[preset] & report.observed
    assert preset in report.presets


@pytest.mark.parametrize(
    ("name", "kernel", "rounding", "observed"),
    [
        ("rms_norm", torch_kernels.rms_norm, NONE, NORM | RESIDUAL),
        ("layer_norm", torch_kernels.layer_norm, RESIDUAL, RESIDUAL),
        ("gated_activation", torch_kernels.eager_gate, GATE, GATE),
        ("gated_activation", torch_kernels.fused_gate, NONE, GATE),
        ("gated_activation", torch_kernels.exp2_gate, NONE, GATE),
        ("apply_rope", torch_kernels.eager_rope, ROPE, ROPE),
        ("apply_rope", torch_kernels.fused_rope, NONE, ROPE),
        ("qk_norm_rope", torch_kernels.staged_qk_norm_rope, HANDOFF, NORM | ROPE | HANDOFF),
        ("write_kv_cache", torch_kernels.write_kv_cache, NONE, NONE),
        ("quantize", torch_kernels.quantize, NONE, NONE),
        ("rms_norm_quantize", torch_kernels.staged_rms_norm_quantize, HANDOFF, NORM | HANDOFF),
        ("gated_activation_quantize", torch_kernels.fused_gate_quantize, NONE, GATE | HANDOFF),
    ],
)
def test_plain_pytorch(name, kernel, rounding, observed):
    report = assert_kernel(name, kernel)
    assert (report.rounding, report.observed) == (rounding, observed)


def through_module(module_class, x, weight, eps):
    module = module_class(x.shape[-1], eps=eps)
    module.weight.data = weight
    return module(x)


def llama_norm(x, weight, *, eps):
    from transformers.models.llama.modeling_llama import LlamaRMSNorm

    return through_module(LlamaRMSNorm, x, weight, eps)


def gemma_norm(x, weight, *, eps, weight_offset=0.0):
    from transformers.models.gemma.modeling_gemma import GemmaRMSNorm

    require(weight_offset == 1)
    return through_module(GemmaRMSNorm, x, weight, eps)


def functional_norm(x, weight=None, *, eps):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps)


@pytest.mark.filterwarnings("ignore:Mismatch dtype between input and weight")
@pytest.mark.parametrize(
    ("kernel", "rounding"), [(llama_norm, NORM), (gemma_norm, NONE), (functional_norm, NONE)]
)
def test_library_norms(kernel, rounding):
    report = assert_kernel("rms_norm", kernel, isolate=False)
    assert (report.rounding, report.observed) == (rounding, NORM)
    assert report.count("passed") > 40


def test_torch_compile_drops_the_inner_rounding_of_llamas_norm():
    @torch.compile(dynamic=True)
    def kernel(x, weight, *, eps):
        h = x.float()
        return (weight * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)).to(
            x.dtype
        )

    # The check forks, which leaves this pool's idle thread behind.
    if get_compile_threads() > 1:
        AsyncCompile.pool().submit(int).result()
    # Each new graph takes seconds. Past the limit the eager code would run, with NORM on.
    with torch._dynamo.config.patch(recompile_limit=1):
        report = assert_kernel("rms_norm", kernel, dtypes=["bf16"], strict=True)
    assert (report.rounding, report.observed) == (NONE, NORM)
    assert report.count("passed") >= 5
    assert "past torch._dynamo.config.recompile_limit" in report.unsupported_reasons()
