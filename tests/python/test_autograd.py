"""mortar has no gradients. It says so, and never lets autograd use a value that it overwrote."""

import functools

import pytest
import torch
from torch.autograd import forward_ad

import mortar
from helpers import assert_same_bits, gaussian, norm
from samples import SAMPLES, effects, sample

ACTIVATIONS = {"x", "gate", "q", "k", "latent", "scales", "logits", "y", "scores"}
DIFFERENTIABLE = [name for name in SAMPLES if ACTIVATIONS & sample(name)[1].keys()]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_parameters_are_accepted(mode):
    x, weight = gaussian(3, 16), gaussian(16, seed=1)
    parameter = torch.nn.Parameter(weight)
    with mode():
        y = norm(x, parameter)
    assert y.requires_grad == (mode is torch.enable_grad)
    assert_same_bits(y, norm(x, weight))


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_backward_raises_from_everything_that_was_written(name):
    before = effects(lambda **_: None, sample(name)[1])
    function, arguments = sample(name)
    for key in ACTIVATIONS & arguments.keys():
        if torch.is_tensor(arguments[key]):
            arguments[key].requires_grad_()
    after = effects(function, arguments)
    assert_same_bits(after, effects(*sample(name)))

    outputs, kept = after[: -len(before)], after[-len(before) :]
    for tensor in outputs + [each for each in kept if each._version > 0]:
        if tensor.is_floating_point():
            with pytest.raises(RuntimeError, match=f"mortar.{function.__name__} has no backward"):
                tensor.backward(torch.empty_like(tensor), retain_graph=True)


def test_backward_raises_through_a_view_written_in_place():
    source = gaussian(3, 32).requires_grad_()
    packed = source * 2
    norm(packed[:, :16], out=packed[:, :16])
    with pytest.raises(RuntimeError, match="has no backward pass"):
        packed.sum().backward()


def test_forward_mode_raises():
    x = gaussian(3, 16)
    with forward_ad.dual_level():
        assert_same_bits(norm(x), norm(x.clone()))
        with pytest.raises(RuntimeError, match="has no forward-mode derivative"):
            norm(forward_ad.make_dual(x, x))


def test_a_leaf_is_not_overwritten():
    leaf, out = gaussian(3, 16).requires_grad_(), torch.zeros(3, 16, dtype=torch.bfloat16)
    with pytest.raises(RuntimeError, match="leaf Variable"):
        norm(gaussian(3, 16, seed=1), residual=leaf, out=out)
    assert_same_bits(leaf, gaussian(3, 16))
    assert not out.any()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("written", ["out", "residual"])
def test_autograd_notices_that_a_saved_tensor_was_overwritten(mode, written):
    saved = gaussian(3, 16)
    loss = (saved * torch.ones(16, requires_grad=True)).sum()
    with mode():
        norm(gaussian(2, 16, seed=1), **{written: saved[1:]})
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_reading_or_refusing_leaves_a_saved_tensor_usable():
    saved, factor = gaussian(3, 16), torch.ones(16, dtype=torch.bfloat16, requires_grad=True)
    loss = (saved * factor).sum()
    norm(saved)
    with pytest.raises(mortar.Error):
        norm(saved[:2], out=saved)
    loss.backward()
    assert_same_bits(factor.grad, saved.sum(0))


NORMS = [name for name in SAMPLES if "residual" in sample(name)[1]]
VIEWS = {
    "whole": lambda table: table,
    "slice": lambda table: table[:],
    "view of a view": lambda table: table.T[None][0].T,
}


def with_parameter(name, requires_grad=True):
    """A norm as a function of its residual alone, and a parameter to be that."""
    function, arguments = sample(name)
    parameter = torch.nn.Parameter(arguments.pop("residual"), requires_grad)
    arguments.pop("residual_out", None)
    return functools.partial(function, **arguments), parameter


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
@pytest.mark.parametrize("requires_grad", [True, False])
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("name", NORMS)
def test_a_parameter_is_overwritten_only_on_request(name, view, requires_grad, mode):
    function, parameter = with_parameter(name, requires_grad)
    before = parameter.detach().clone()
    with mode():
        with pytest.raises(
            mortar.Error, match=r"residual is (a view of )?a Parameter.*residual_out"
        ):
            function(residual=VIEWS[view](parameter))
        total = torch.empty_like(before)
        function(residual=VIEWS[view](parameter), residual_out=total)
    assert_same_bits(parameter, before)
    with torch.no_grad():
        function(residual=parameter, residual_out=parameter)
    assert_same_bits(parameter, total)


@pytest.mark.usefixtures("empty_caches")
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("sliced", ["inside", "outside"])
@pytest.mark.parametrize("name", NORMS)
def test_a_compiled_call_does_not_overwrite_a_parameter(name, sliced, mode):
    function, frozen = with_parameter(name, requires_grad=False)
    before = frozen.detach().clone()
    inside, outside = (
        VIEWS["slice" if sliced == each else "whole"] for each in ("inside", "outside")
    )
    compiled = torch.compile(lambda r: function(residual=inside(r)), fullgraph=True)
    parameters = [frozen, torch.nn.Parameter(frozen.detach())]
    plain = before.clone()
    with mode():
        compiled(outside(plain))  # A frozen parameter's view passes this graph's guards.
        for parameter in parameters:
            with pytest.raises(mortar.Error, match=r"residual is (a view of )?a Parameter"):
                compiled(outside(parameter))
    assert_same_bits(frozen, before)


@pytest.mark.parametrize("strict", [False, True])
def test_export_refuses_to_overwrite_a_parameter(strict):
    class Embedding(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Parameter(gaussian(8, 16))

        def forward(self, x):
            return norm(x, residual=self.table[:3])

    with torch.no_grad(), pytest.raises(Exception, match="residual is a view of a Parameter"):
        torch.export.export(Embedding(), (gaussian(3, 16),), strict=strict)
