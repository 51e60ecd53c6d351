"""Runs a Transformers model two ways, and reports the tokens and the operator at which they part.
The status is 1 if the tokens, their probabilities or an operator differ by more than rounding.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

from mortar import Error
from mortar.diverge.prompts import PROMPTS, read_prompts

_WAYS = """A WAY is unpatched; patched; rounding flags to patch with, such as once or staged+norm;
or module:function, which is given the model to change. Add @DEVICE to leave the CPU, as in
unpatched@cuda."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _WAYS
    add = parser.add_argument
    add("model", metavar="MODEL", help="a causal language model's hub name or folder")
    add("--baseline", default="unpatched", metavar="WAY", help="default: %(default)s")
    add("--candidate", default="patched", metavar="WAY", help="default: %(default)s")
    add("--dtype", choices=["bfloat16", "float16", "float32"], help="default: the model's own")
    add("--prompts", type=Path, metavar="FILE", help="UTF-8 text, a prompt on each line")
    add("--steps", type=int, default=48, help="tokens for each prompt (default: %(default)s)")
    add("--batch-size", type=int, default=8, help="prompts at a time (default: %(default)s)")
    add("--near-tie", type=float, metavar="MARGIN", help="the widest logit margin that passes")
    add("--max-error", type=float, metavar="SHARE", help="an operator's largest relative error")
    add("--max-kl", type=float, metavar="NATS", help="a prompt's largest mean KL divergence")
    add("--strict", action="store_true", help="also fail if an operator differs beyond noise")
    add("--json", action="store_true", help="print the whole result as JSON")


def run(arguments: argparse.Namespace) -> int:
    prompts = PROMPTS if arguments.prompts is None else read_prompts(arguments.prompts)

    from rich.console import Console
    from rich.progress import Progress

    from mortar.diverge.comparison import compare
    from mortar.diverge.display import show
    from mortar.diverge.ways import parse_way

    names = arguments.baseline, arguments.candidate
    ways = [parse_way(name) for name in names]
    model, tokenizer = _load(arguments.model, arguments.dtype)
    baseline, candidate = (way.build(model) for way in ways)
    del model

    terminal = Console(stderr=True)
    with Progress(console=terminal, transient=True, disable=not terminal.is_terminal) as progress:
        task = progress.add_task("Decoding", total=len(prompts) * arguments.steps)
        result = compare(
            baseline,
            candidate,
            tokenizer,
            prompts,
            steps=arguments.steps,
            batch_size=arguments.batch_size,
            near_tie=arguments.near_tie,
            max_error=arguments.max_error,
            max_kl=arguments.max_kl,
            strict=arguments.strict,
            names=names,
            advance=lambda tokens: progress.advance(task, tokens),
        )
    if arguments.json:
        print(result.to_json())
    else:
        show(result, Console())
    return 0 if result.passed else 1


def _load(name: str, dtype: str | None) -> tuple[Any, Any]:
    import transformers

    from mortar.diverge.failures import reported_as

    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    failure = f"cannot load the model {name}"
    if name.startswith(("/", ".", "~")) and not Path(name).is_dir():
        raise Error(f"{failure}: no such folder")
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # It would print a table of the faults named below.
    try:
        with reported_as(failure):
            model, loading = transformers.AutoModelForCausalLM.from_pretrained(
                name, dtype=dtype or "auto", output_loading_info=True, ignore_mismatched_sizes=True
            )
            tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    finally:
        transformers.logging.set_verbosity(verbosity)
    # Transformers fills these with random numbers.
    unusable = [*loading["missing_keys"], *(key for key, *_ in loading["mismatched_keys"])]
    if unusable:
        raise Error(
            f"{failure}: {len(unusable)} of its weights are missing or have the wrong shape, "
            f"such as {min(unusable)}"
        )
    return model, tokenizer
