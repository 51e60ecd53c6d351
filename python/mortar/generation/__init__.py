"""mortar's sampling in Transformers' `generate` and `generate_batch`."""

import copy
import inspect
import itertools
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationMixin

from mortar.errors import Error
from mortar.generation.requests import (
    checked_seed,
    refuse_empty_rows,
    refuse_other_methods,
    seeds_for,
)
from mortar.generation.steps import Steps

__all__ = ["Sampler"]


class _Drawn(Tensor):
    """Scores that answer the loop's `argmax` with the drawn tokens, and are then a plain tensor."""

    tokens: Tensor

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.argmax:
            raise RuntimeError("mortar.Sampler does not know this release's decoding loop")
        args[0].__class__ = Tensor
        return vars(args[0]).pop("tokens")


def _withheld_arguments(model: Any) -> dict[str, Any]:
    """`generate` has a streamer, an assistant and `synced_gpus`, and gives a custom loop none."""
    code = inspect.unwrap(GenerationMixin.generate).__code__
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code is code:
            given = (frame.f_locals[n] for n in ("synced_gpus", "assistant_model", "streamer"))
            return dict(model._extract_generation_mode_kwargs(None, {}, *given))
    raise Error("Sampler: it was called directly; expected generate(custom_generate=...)")


def _prompts(inputs: Tensor, mask: Tensor | None, count: int) -> Iterator[Tensor]:
    """Each sequence's input without its padding. The mask may also cover a cache, before it."""
    for row in range(count):
        prompt = inputs[row * len(inputs) // count]
        if mask is not None and mask.ndim == 2 and mask.shape[1] >= len(prompt) > 0:
            prompt = prompt[mask[row, -len(prompt) :].to(prompt.device) != 0]
        yield prompt


class Sampler:
    """Draws a Transformers model's tokens with `mortar.sample`, as its generation config asks.

        model.generate(**batch, do_sample=True, top_p=0.9, custom_generate=mortar.Sampler(seed=7))

    Args:
        seed: One for each returned sequence, or one number, which is hashed with each prompt.
            Either way a sequence's noise depends on neither its batch nor its padding, except that
            under one number the copies of a prompt differ, by their order. With None, each call
            takes new seeds from PyTorch's generator.
    """

    def __init__(self, seed: int | Sequence[int] | Tensor | None = None) -> None:
        self._seed = checked_seed(seed)

    def __call__(
        self,
        model: Any,
        input_ids: Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        inputs_tensor: Tensor,
        **model_kwargs: Any,
    ) -> Any:
        """Runs Transformers' own greedy loop, with one processor that makes the draw."""
        config, withheld = generation_config, _withheld_arguments(model)
        refuse_other_methods(config, withheld.pop("assistant_model", None))
        if type(model)._sample is not GenerationMixin._sample:
            raise Error(
                f"Sampler: {type(model).__name__} has a decoding loop of its own; "
                "expected GenerationMixin's"
            )
        count, mask = len(input_ids), model_kwargs.get("attention_mask")
        seeds = seeds_for(self._seed, _prompts(inputs_tensor, mask, count), count)
        if model.config.is_encoder_decoder:
            mask = model_kwargs.get("decoder_attention_mask")
        # A mask of all ones has been dropped, and its length noted.
        length = getattr(config, "_mask_length", input_ids.shape[1])
        lengths = torch.full((count,), length) if mask is None else (mask != 0).sum(1)
        seeds, lengths = seeds.to(input_ids.device), lengths.to(input_ids.device)

        steps, offsets = Steps(logits_processor, bool(config.do_sample)), itertools.count(-1)
        keeps_scores = bool(config.return_dict_in_generate and config.output_scores)

        def draw(ids: Tensor, logits: Tensor) -> Tensor:
            tokens, scores = steps.run(ids, logits, seeds, lengths + next(offsets), keeps_scores)
            refuse_empty_rows(tokens)
            drawn = scores.as_subclass(_Drawn)
            drawn.tokens = tokens
            return drawn

        greedy = copy.copy(config)
        greedy.do_sample = False
        return model._sample(input_ids, draw, stopping_criteria, greedy, **withheld, **model_kwargs)

    def generate_batch(
        self,
        model: Any,
        inputs: list[list[int]],
        generation_config: Any = None,
        continuous_batching_config: Any = None,
        *,
        max_new_tokens: int | None = None,
        record_timestamps: bool = False,
        progress_bar: bool = False,
        warmup: bool = True,
    ) -> dict[str, Any]:
        """`model.generate_batch`, with the draws that `generate` makes from the same seed."""
        from mortar.generation.batches import Batches

        seeds = seeds_for(self._seed, map(torch.tensor, inputs), len(inputs))
        results: dict[str, Any] = Batches(model, seeds).generate_batch(
            inputs, generation_config, continuous_batching_config, max_new_tokens=max_new_tokens,
            record_timestamps=record_timestamps, progress_bar=progress_bar, warmup=warmup,
        )  # fmt: skip
        return results
