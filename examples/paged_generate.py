"""A batched decode loop over a paged KV cache, as an inference engine would use mortar.

    python examples/paged_generate.py [--model NAME] [--temperature 0] [--seed N] [PROMPT ...]

PyTorch does the matrix multiplications and the attention, and mortar the rest, sampling included.
Transformers only loads the weights of a Llama or a Qwen3.
"""

import argparse
import itertools
import math

import torch
from torch import Tensor
from torch.nn.functional import linear, scaled_dot_product_attention
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

import mortar

BLOCK = 16  # Slots in a cache block.
PROMPTS = [
    "The three primary colours are",
    "Once upon a time, in a village by the sea,",
    "2, 4, 8,",
]


class Layer:
    """One layer's weights, packed for fewer multiplications, and its cache."""

    def __init__(self, layer: torch.nn.Module, blocks: int) -> None:
        attention, mlp, config = layer.self_attn, layer.mlp, layer.self_attn.config
        self.eps = config.rms_norm_eps
        self.heads = [config.num_attention_heads, *[config.num_key_value_heads] * 2]
        self.attention_norm = layer.input_layernorm.weight
        self.qkv = torch.cat([getattr(attention, f"{part}_proj").weight for part in "qkv"])
        # Llama has no norms on its heads, and a weight of None skips them.
        self.q_norm = attention.q_norm.weight if hasattr(attention, "q_norm") else None
        self.k_norm = attention.k_norm.weight if hasattr(attention, "k_norm") else None
        self.out = attention.o_proj.weight
        self.mlp_norm = layer.post_attention_layernorm.weight
        self.gate_up = torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight])
        self.down = mlp.down_proj.weight
        self.k_cache, self.v_cache = self.qkv.new_empty(
            2, blocks, BLOCK, self.heads[1], config.head_dim
        )


class Engine:
    def __init__(self, model: PreTrainedModel, sequences: int, max_length: int) -> None:
        config = model.config
        biased = any(name.endswith("bias") for name, _ in model.named_parameters())
        windowed = getattr(config, "sliding_window", None)
        if (
            config.model_type not in ("llama", "qwen3")
            or config.hidden_act != "silu"
            or biased
            or windowed
        ):
            raise SystemExit("This example runs Llama and Qwen3, with no biases or sliding window.")
        self.model = model
        self.rope = mortar.Rope.from_config(config, max_positions=max_length)
        # Each sequence owns blocks from anywhere in the cache.
        blocks = sequences * math.ceil(max_length / BLOCK)
        self.block_table = torch.randperm(blocks, dtype=torch.int32).view(sequences, -1)
        self.layers = [Layer(layer, blocks) for layer in model.model.layers]
        self.lengths = [0] * sequences

    def step(self, new_tokens: list[list[int]]) -> Tensor:
        """Appends a whole prompt, or one token, to each sequence. Returns each one's logits."""
        # The batch is one flat run of tokens, with no padding.
        counts = [len(tokens) for tokens in new_tokens]
        owners = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
        spans = [
            (length, length + count) for length, count in zip(self.lengths, counts, strict=True)
        ]
        positions = torch.cat([torch.arange(*span) for span in spans])
        slots = self.block_table[owners, positions // BLOCK] * BLOCK + positions % BLOCK
        self.lengths = [end for _, end in spans]

        x = self.model.model.embed_tokens(torch.tensor([*itertools.chain(*new_tokens)]))
        residual = torch.zeros_like(x)  # Each norm adds x to it, in place.
        for layer in self.layers:
            x = mortar.rms_norm(x, layer.attention_norm, eps=layer.eps, residual=residual, out=x)
            q, k, v = (
                linear(x, layer.qkv).unflatten(1, (sum(layer.heads), -1)).split(layer.heads, 1)
            )
            q = mortar.qk_norm_rope_cache(
                q, k, v, layer.q_norm, layer.k_norm, self.rope, positions,
                layer.k_cache, layer.v_cache, slots, eps=layer.eps, out=q,
            )  # fmt: skip
            x = linear(self.attend(layer, q, counts), layer.out)
            x = mortar.rms_norm(x, layer.mlp_norm, eps=layer.eps, residual=residual, out=x)
            gate, up = linear(x, layer.gate_up).chunk(2, dim=1)
            x = linear(mortar.gated_activation(gate, up, "silu"), layer.down)

        last = torch.tensor(counts).cumsum(0) - 1
        norm = self.model.model.norm
        x = mortar.rms_norm(
            x[last], norm.weight, eps=norm.variance_epsilon, residual=residual[last]
        )
        return self.model.lm_head(x)

    def attend(self, layer: Layer, q: Tensor, counts: list[int]) -> Tensor:
        """PyTorch's attention cannot read pages, so each sequence is gathered for it."""
        ends = torch.tensor([0, *itertools.accumulate(self.lengths)], dtype=torch.int32)
        keys = mortar.gather_kv_cache(layer.k_cache, self.block_table, ends).split(self.lengths)
        values = mortar.gather_kv_cache(layer.v_cache, self.block_table, ends).split(self.lengths)
        outputs = []
        for sequence in zip(q.split(counts), keys, values, strict=True):
            by_head = [part.transpose(0, 1)[None] for part in sequence]
            is_prompt = len(sequence[0]) > 1
            output = scaled_dot_product_attention(*by_head, is_causal=is_prompt, enable_gqa=True)
            outputs.append(output[0].transpose(0, 1).flatten(1))
        return torch.cat(outputs)


@torch.inference_mode()
def generate(
    model: PreTrainedModel,
    prompts: list[list[int]],
    count: int,
    seed: int = 0,
    temperature: float = 0.0,
    top_p: float = 1.0,
) -> list[list[int]]:
    """The `count` tokens that follow each prompt. The prompts' seeds count up from `seed`."""
    engine = Engine(model, len(prompts), max(map(len, prompts)) + count)
    seeds, new_tokens, steps = seed + torch.arange(len(prompts)), prompts, []
    for _ in range(count):
        logits = engine.step(new_tokens)
        positions = torch.tensor(engine.lengths) - 1
        tokens = mortar.sample(
            logits, seeds=seeds, positions=positions, temperature=temperature, top_p=top_p
        )
        steps.append(tokens)
        new_tokens = tokens[:, None].tolist()
    return torch.stack(steps, 1).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompts", nargs="*", default=PROMPTS, metavar="PROMPT")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="float32", choices=["bfloat16", "float16", "float32"])
    parser.add_argument("--tokens", type=int, default=48, help="how many to generate")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--temperature", type=float, default=0.7, help="0 is greedy")
    parser.add_argument("--top-p", type=float, default=0.9)
    arguments = parser.parse_args()
    if arguments.tokens < 1 or not all(arguments.prompts):
        parser.error("--tokens must be at least 1, and no prompt may be empty")

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=arguments.dtype)
    prompts = [tokenizer.encode(prompt) for prompt in arguments.prompts]
    outputs = generate(
        model, prompts, arguments.tokens, arguments.seed, arguments.temperature, arguments.top_p
    )
    for prompt, tokens in zip(prompts, outputs, strict=True):
        print(tokenizer.decode(prompt + tokens), end="\n\n")


if __name__ == "__main__":
    main()
