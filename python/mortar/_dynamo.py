"""Keeps a compiled graph right wherever the inputs that mortar writes lie.

PyTorch builds into a graph the offsets of its written inputs, and of those that share their
storage. It neither checks them at later calls nor counts them in the keys of its caches. So the
compiler is shown these inputs as separate tensors that each start a storage. What it makes of them
holds at any offsets, as long as they do not overlap, which every call checks.
"""

import copy
import dataclasses
import functools
import hashlib
import logging
import re
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from mortar import _native
from mortar._arrays import refuse_parameter

_UNCOMPILED = (
    "A graph runs uncompiled, because mortar writes to a buffer of which separate inputs overlap, "
    "or in which the graph names offsets. Pass the buffer once, whole, and slice it inside."
)


@functools.cache
def _cache_tag() -> str:
    """Changes with anything that decides what a traced call becomes."""
    digest = hashlib.sha256(repr((_native.VERSION, _native.SCHEMAS)).encode())
    for source in sorted(Path(__file__).parent.glob("_*.py")):
        digest.update(source.read_bytes())
    return f"mortar-{digest.hexdigest()[:16]}"


def _storage(value: Any) -> torch.UntypedStorage | None:
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided or value.is_nested:
        return None
    return value.untyped_storage()


def _is_plain(tensor: torch.Tensor) -> bool:
    is_followed = tensor.requires_grad and torch.is_grad_enabled()
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and not is_followed


def _stand_in(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory and symbolic sizes, at the start of a storage of its own."""
    storage = tensor.untyped_storage()[tensor.storage_offset() * tensor.itemsize :]
    stand_in = tensor.new_empty(0).set_(storage, 0, tensor.shape, tensor.stride())

    contexts = torch._guards.TracingContext.get().tensor_to_context
    symbols = {
        shapes: {
            source: symbol
            for source, symbol in known.items()
            if not source.endswith(".storage_offset()")
        }
        for shapes, known in contexts[tensor].shape_env_to_source_to_symbol_cache.items()
    }
    contexts[stand_in] = dataclasses.replace(
        contexts[tensor], shape_env_to_source_to_symbol_cache=symbols
    )
    return stand_in


def _storages_with_named_offsets(graph: torch.fx.GraphModule) -> set[torch.UntypedStorage | None]:
    return {
        _storage(node.all_input_nodes[0].meta.get("example_value"))
        for module in graph.modules()
        if isinstance(module, torch.fx.GraphModule)
        for node in module.graph.nodes
        if node.all_input_nodes and re.search("as_strided|storage_offset", str(node.target))
    }


class _Backend:
    """Stands between TorchDynamo and the user's back end, for one graph."""

    def __init__(self, backend: Callable[..., Any]) -> None:
        self._backend = backend
        self.__name__ = getattr(backend, "__name__", "backend")
        # The storages of traced tensors. The second has the operator that would overwrite each.
        self.written: set[torch.UntypedStorage] = set()
        self.no_parameters: dict[torch.UntypedStorage, str] = {}

    def __call__(self, graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
        traced = [
            _storage(node.meta.get("example_value"))
            for node in graph.graph.find_nodes(op="placeholder")
        ]
        sharing = defaultdict(list)
        for place, storage in enumerate(traced):
            if storage in self.written:
                sharing[storage].append(place)
        groups = [places for places in sharing.values() if len(places) > 1]
        guarded = [
            (place, self.no_parameters[storage])
            for place, storage in enumerate(traced)
            if storage in self.no_parameters
        ]
        written = [place for places in sharing.values() for place in places]
        named = _storages_with_named_offsets(graph)
        pinned = [place for place in written if traced[place] in named]
        if not groups and not guarded and not pinned:
            return self._compile(graph, inputs, written)

        def are_like_stand_ins(arguments: Any) -> bool:
            for group in groups:
                if _native.may_overlap(*[arguments[place] for place in group]):
                    return False
            return not pinned or all(arguments[place].storage_offset() == 0 for place in pinned)

        # A back end may change the graph that it is given.
        uncompiled = torch.fx.GraphModule(graph, copy.deepcopy(graph.graph)).forward
        shared = (inputs[place] for group in groups for place in group)
        if all(map(_is_plain, shared)) and are_like_stand_ins(inputs):
            compiled = self._compile(graph, inputs, written)
        else:
            logging.getLogger("mortar").warning(_UNCOMPILED)
            compiled = uncompiled

        def run(*arguments: Any) -> Any:
            for place, operator in guarded:
                refuse_parameter(operator, arguments[place])
            return (compiled if are_like_stand_ins(arguments) else uncompiled)(*arguments)

        return run

    def _compile(self, graph: torch.fx.GraphModule, inputs: list[Any], written: list[int]) -> Any:
        self._note_hidden_bases(graph)
        shown = list(inputs)
        for place in written:
            if _is_plain(inputs[place]) and not inputs[place].is_meta:
                shown[place] = _stand_in(inputs[place])
        return self._backend(graph, shown)

    def _note_hidden_bases(self, graph: torch.fx.GraphModule) -> None:
        """Names the base of each written buffer that has a view which does not know it."""
        bases, hidden = defaultdict(list), []
        for node in graph.graph.nodes:
            value = node.meta.get("example_value")
            if (storage := _storage(value)) not in self.written:
                continue
            if node.op == "placeholder" or storage not in bases:
                bases[storage].append(node)
            elif value._base is None:
                hidden.append((node, storage))
        for node, storage in hidden:
            with graph.graph.inserting_before(node):
                for base in bases.pop(storage, ()):
                    graph.graph.call_function(torch.ops.mortar._note_base.default, (base,))
        if hidden:
            graph.recompile()


def current_backend() -> _Backend | None:
    """That of the graph which TorchDynamo is tracing for torch.compile, if there is one."""
    if "torch._dynamo" not in sys.modules:
        return None
    from torch._dynamo.symbolic_convert import InstructionTranslator

    current_translator = InstructionTranslator.current_tx
    try:
        translator = current_translator()
    except AttributeError:  # How some releases say that there is none.
        translator = None
    if translator is None or translator.output.export:
        return None
    output = translator.output
    if not isinstance(output.compiler_fn, _Backend):
        output.compiler_fn = _Backend(output.compiler_fn)  # type: ignore[arg-type]
        # PyTorch's caches would otherwise serve what another version of mortar made of this graph.
        if _cache_tag() not in torch.compiler.config.cache_key_tag:
            torch.compiler.config.cache_key_tag += _cache_tag()
    return output.compiler_fn
