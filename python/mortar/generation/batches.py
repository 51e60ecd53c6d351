"""Continuous batching. It takes no hook, so its manager is given another list of processors."""

import copy
from typing import Any

import torch
from torch import Tensor
from transformers import ContinuousBatchingConfig, LogitsProcessorList
from transformers.generation.continuous_batching import ContinuousMixin
from transformers.generation.continuous_batching.cb_logits_processors import (
    ContinuousBatchingLogitsProcessorList,
)

from mortar.errors import Error
from mortar.generation.requests import refuse_empty_rows, refuse_other_methods
from mortar.generation.steps import Steps

# The ends of the names of the processors that read no earlier tokens, which are not kept for them.
_WITHOUT_HISTORY = (
    *("LogitsWarper", "LogitNormalization"),
    *("InfNanRemoveLogitsProcessor", "SuppressTokensLogitsProcessor"),
)


class _Draws(ContinuousBatchingLogitsProcessorList):  # type: ignore[misc]
    """Returns scores whose largest is the drawn token. Each request brings three int32 values."""

    def __init__(self, steps: Steps, seeds: Tensor) -> None:
        super().__init__(LogitsProcessorList())
        self.tensors_required, self.do_processing = 3, True
        self._steps, self._halves = steps, seeds.view(torch.int32).view(-1, 2).tolist()

    def fill_defaults(self, int32_tensor: Tensor) -> None:
        int32_tensor.zero_()

    def _values_of(self, state: Any) -> list[int]:
        is_warm_up = state.request_id.startswith("__")
        index = 0 if is_warm_up else int(state.request_id.removeprefix("req_"))
        return [*self._halves[index], state.current_len() - 1]

    def prepare_tensor_args(self, requests_in_batch: list[Any], arg_storage: Tensor) -> Tensor:
        values = [self._values_of(each.state) for each in requests_in_batch if each.has_new_token]
        arg_storage[:, : len(values)] = torch.tensor(values, dtype=torch.int32).view(-1, 3).T
        return arg_storage

    def __call__(self, input_ids: Tensor, scores: Tensor, logits_processor_args: Tensor) -> Tensor:
        low, high, positions = logits_processor_args[:, : len(scores)].long()
        seeds = high << 32 | low & 0xFFFFFFFF
        tokens, _ = self._steps.run(input_ids, scores, seeds, positions, keeps_scores=False)
        # In a graph nothing can be read, and scatter_ refuses the -1 instead.
        if tokens.is_cpu and not torch.compiler.is_compiling():
            refuse_empty_rows(tokens)
        return scores.zero_().scatter_(1, tokens[:, None], 1.0)


class Batches(ContinuousMixin):  # type: ignore[misc]
    """Stands for a model in one `generate_batch`."""

    def __init__(self, model: Any, seeds: Tensor) -> None:
        self._model, self._seeds = model, seeds
        self.generation_config = model.generation_config

    def init_continuous_batching(
        self,
        generation_config: Any = None,
        continuous_batching_config: Any = None,
        workload_hints: Any = None,
    ) -> Any:
        config = generation_config or self.generation_config
        batching = continuous_batching_config or ContinuousBatchingConfig()
        refuse_other_methods(config)
        asked = {
            "return_logprobs": batching.return_logprobs,
            "num_return_sequences": (config.num_return_sequences or 1) > 1,
            "repetition_penalty": config.repetition_penalty not in (None, 1),
            "min_length": config.min_length,
            "min_new_tokens": config.min_new_tokens,
            "stop_strings": config.stop_strings,
        }
        processors = self._model._get_logits_processor(config)
        for each in processors:
            asked[type(each).__name__] = not type(each).__name__.endswith(_WITHOUT_HISTORY)
        for name in filter(asked.get, asked):
            raise Error(f"Sampler: generate_batch cannot honour {name}; expected generate for it")

        greedy = copy.copy(config)
        greedy.do_sample = False
        manager = self._model.init_continuous_batching(greedy, batching, workload_hints)
        if manager.generation_config is not greedy:
            raise Error(
                "Sampler: the model has a persistent manager; "
                "expected a call of destroy_cached_continuous_batching_manager first"
            )
        manager.logit_processor = _Draws(Steps(processors, bool(config.do_sample)), self._seeds)
        return manager
