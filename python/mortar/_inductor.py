"""What Inductor needs in order to write caches in place, and at the right address."""

import sys
import weakref
from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensor

# The K caches that were found to share. Once written, a traced tensor no longer shows it.
_sharing: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()


def teach_storage_offsets() -> None:
    """Gives Inductor a rule for a view's symbolic offset, if it is in use and has none.

    Without one it takes the offset of `caches[layer]` for 0 when the shapes are dynamic, and hands
    a mutating operator layer 0. The rule is the one that it has for sizes and strides.
    """
    lowering = sys.modules.get("torch._inductor.lowering")
    operator = torch.ops.aten.sym_storage_offset.default
    if lowering is None or operator in lowering.lowerings:
        return

    def traced_offset(tensor: object) -> object:
        offset = lowering.V.graph.current_node.meta["val"]
        return offset.node.expr if isinstance(offset, torch.SymInt) else offset

    lowering.register_lowering(operator, type_promotion_kind=None)(traced_offset)


def _are_separate_inputs_of_one_buffer(k_cache: object, v_cache: object) -> bool:
    """Whether the caches enter the graph that is being traced as, say, `kv[0]` and `kv[1]`.

    Inductor writes in place to only one graph input of each storage, and clones the other. Slices
    taken inside the graph have no such trouble.
    """
    if not isinstance(k_cache, FunctionalTensor) or not isinstance(v_cache, FunctionalTensor):
        return False
    is_alias = torch._C._is_alias_of  # type: ignore[attr-defined]
    if is_alias(k_cache, v_cache):
        return False
    if is_alias(k_cache.from_functional(), v_cache.from_functional()):
        _sharing.add(k_cache.untyped_storage())
    return k_cache.untyped_storage() in _sharing


def _would_be_misplaced(tensor: object) -> bool:
    """Whether this is a view of a graph input that does not start its storage, in an old PyTorch.

    Release 2.10 adds that input's offset twice when it writes to the view; 2.16 does not.
    """
    if not isinstance(tensor, FunctionalTensor) or tensor._base is None:
        return False
    return torch.__version__ < "2.16" and bool(tensor._base.storage_offset() != 0)


def _without(half: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments with the heads of k or v, and of its cache, cut to no elements."""
    cache = arguments[f"{half}_cache"]
    return arguments | {
        half: arguments[half][..., :0],
        f"{half}_cache": cache.new_empty((*cache.shape[:-1], 0)),
    }


def _write_in_two_calls(operator: Any, arguments: dict[str, Any]) -> None:
    """Has the effect of `operator`, but with each cache written by a call of its own."""
    operator(*_without("v", arguments).values())
    write = torch.ops.mortar.write_kv_cache.default
    rest = _without("k", arguments)
    write(*(rest[each.name] for each in write._schema.arguments if each.name in rest))


def call(operator: Any, arguments: dict[str, Any], outputs: list[str]) -> None:
    """Calls `operator`. While a graph is being traced, it does so in a form that suits Inductor."""
    copies = {
        name: arguments[name].clone() for name in outputs if _would_be_misplaced(arguments[name])
    }
    if _are_separate_inputs_of_one_buffer(arguments.get("k_cache"), arguments.get("v_cache")):
        _write_in_two_calls(operator, arguments | copies)
    else:
        operator(*(arguments | copies).values())
    for name, copy in copies.items():
        arguments[name].copy_(copy)
