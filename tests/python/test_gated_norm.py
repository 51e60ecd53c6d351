import pytest
import torch
from transformers.models.mamba2.modeling_mamba2 import Mamba2RMSNormGated
from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5RMSNormGated

import mortar


@pytest.mark.parametrize(
    ("order", "expected"), [("norm_first", [0.6203, 1.9930]), ("gate_first", [0.4203, 1.3503])]
)
def test_the_order_of_norm_and_gate(order, expected):
    y = mortar.rms_norm_gated(torch.tensor([3.0, 4]), torch.tensor([1.0, 2]), eps=0, order=order)
    assert y.tolist() == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize(
    ("norm", "order", "groups"),
    [(Qwen3_5RMSNormGated(128), "norm_first", 1), (Mamba2RMSNormGated(512, 128), "gate_first", 4)],
)
@torch.no_grad()
def test_eager_rounding_is_the_models_own(norm, order, groups):
    torch.manual_seed(0)
    weight = norm.bfloat16().weight.normal_(1, 0.2).view(groups, 128)
    x, gate = torch.randn(2, 256, groups, 128).bfloat16()
    y = mortar.rms_norm_gated(
        x, gate, weight, eps=1e-6, order=order, rounding=mortar.Rounding.EAGER
    )
    assert (y.flatten(1) == norm(x.flatten(1), gate.flatten(1))).float().mean() > 0.999
