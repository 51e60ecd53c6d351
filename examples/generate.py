"""Generates text with and without mortar, prints the agreement and the speeds, then samples.

python examples/generate.py [--model NAME] [--dtype float32] [--prompt TEXT] [--seed N]
"""

import argparse
import statistics
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

import mortar


def generate(model: PreTrainedModel, prompt: torch.Tensor, count: int) -> list[int]:
    output = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        do_sample=False,
        min_new_tokens=count,
        max_new_tokens=count,
    )
    return output[0, prompt.shape[1] :].tolist()


def measure(
    model: PreTrainedModel, prompt: torch.Tensor, long_prompt: torch.Tensor, count: int
) -> tuple[list[int], float, float]:
    """The tokens that follow `prompt`, and the tokens a second in prefill and in decode."""
    start = time.perf_counter()
    generate(model, long_prompt, 1)
    prefilled = time.perf_counter()
    generate(model, prompt, 1)  # Timed so that the prompt's share can be taken off the next call.
    started = time.perf_counter()
    tokens = generate(model, prompt, count)
    decoding = (time.perf_counter() - started) - (started - prefilled)
    return tokens, long_prompt.numel() / (prefilled - start), (count - 1) / decoding


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="bfloat16", choices=["bfloat16", "float16", "float32"])
    parser.add_argument("--prompt", default="Why do bricklayers put mortar between the bricks?")
    parser.add_argument("--tokens", type=int, default=48, help="how many to generate")
    parser.add_argument("--prefill", type=int, default=512, help="tokens in the timed prefill")
    parser.add_argument("--repeats", type=int, default=5, help="the speeds are their medians")
    parser.add_argument("--seed", type=int, default=0, help="of the sampled text")
    arguments = parser.parse_args()
    if arguments.tokens < 2 or arguments.prefill < 1 or arguments.repeats < 1:
        parser.error("--tokens must be at least 2, and --prefill and --repeats at least 1")

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=arguments.dtype)
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": arguments.prompt}]
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    else:
        ids = tokenizer.encode(arguments.prompt)
    prompt = torch.tensor([ids])
    long_prompt = prompt.repeat(1, arguments.prefill)[:, : arguments.prefill]

    print(mortar.patch(model))
    measure(model, prompt, long_prompt, 2)  # PyTorch prepares its kernels on their first use.
    ways = {"Transformers": mortar.unpatch, "mortar": mortar.patch}
    runs = {name: [] for name in ways}
    for _ in range(arguments.repeats):  # In turns, so that a busy spell slows both.
        for name, switch in ways.items():
            switch(model)
            runs[name].append(measure(model, prompt, long_prompt, arguments.tokens))

    results = []
    for name, measured in runs.items():
        tokens, prefills, decodes = zip(*measured, strict=True)
        prefill, decode = statistics.median(prefills), statistics.median(decodes)
        results.append((tokens[0], prefill, decode))
        print(f"\n{name}: prefill {prefill:.0f} tokens/s, decode {decode:.1f} tokens/s")
        print(tokenizer.decode(tokens[0], skip_special_tokens=True))

    own, patched = results
    same = [a == b for a, b in zip(own[0], patched[0], strict=True)]
    print(f"\nThe first {[*same, False].index(False)} of {len(same)} tokens agree.")
    if not all(same):
        print("`mortar diverge` shows whether the first difference is a near-tie.")
    print(f"Speed-up: prefill {patched[1] / own[1]:.2f}x, decode {patched[2] / own[2]:.2f}x")

    sampled = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=arguments.tokens,
        do_sample=True,
        temperature=0.7,
        top_p=0.9,
        custom_generate=mortar.Sampler(arguments.seed),
    )
    print(f"\nSampled with seed {arguments.seed}:")
    print(tokenizer.decode(sampled[0, prompt.shape[1] :], skip_special_tokens=True))


if __name__ == "__main__":
    main()
