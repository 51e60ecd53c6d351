"""A mixture of experts, as Mixtral, Qwen3 and Granite have it: mortar, and PyTorch's matmuls.

No shape depends on a value, so the layer compiles as one graph for every count of tokens.
"""

import torch
from torch.nn.functional import grouped_mm, linear

import mortar


def moe_layer(x, router, gate_up, down, top_k, expert_map=None):
    """x is [N, H], router [E, H], gate_up [experts, 2·I, H] and down [experts, H, I].

    With `expert_map`, these are one rank's experts, and the ranks' results are to be summed.
    """
    weights, ids = mortar.moe_route(linear(x, router), top_k, scoring="softmax", renormalize=True)
    routes, places, offsets, _ = mortar.moe_sort(ids, len(gate_up), expert_map=expert_map)
    rows = mortar.moe_permute(x, routes, top_k)
    gate, up = grouped_mm(rows, gate_up.mT, offs=offsets[1:]).chunk(2, -1)
    y = grouped_mm(mortar.gated_activation(gate, up, "silu"), down.mT, offs=offsets[1:])
    return mortar.moe_combine(y, weights, places)


if __name__ == "__main__":
    tokens, hidden, inner, experts = 64, 256, 128, 32
    x = torch.randn(tokens, hidden)
    shapes = (experts, hidden), (experts, 2 * inner, hidden), (experts, hidden, inner)
    parameters = [torch.randn(shape) / shape[-1] ** 0.5 for shape in shapes]
    print(moe_layer(x, *parameters, top_k=4))
