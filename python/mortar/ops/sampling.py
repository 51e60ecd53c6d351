"""From logits to tokens and probabilities."""

import sys
from numbers import Integral, Real
from typing import Any, Generic, NamedTuple, TypeAlias

from mortar._arrays import T, Tensor, dtype_name, empty, is_array, is_traced_integer, shape_of
from mortar._kernels import kernels
from mortar.errors import Error

Floats: TypeAlias = float | Tensor
Integers: TypeAlias = int | Tensor

MAX_TOP = 1024
_WORKSPACE_BYTES_PER_ROW = 16384
_NO_PENALTIES = (None,) * 6


class Logprobs(NamedTuple, Generic[T]):
    chosen: T | None
    """f32 [N]: the log-probability of each row's id."""
    ranks: T | None
    """int64 [N]: how many logits are at least as large as that id's, so 1 or more."""
    top_ids: T
    """int64 [N, top], best first."""
    top_values: T
    """f32 [N, top]: their log-probabilities."""
    logsumexp: T
    """f32 [N], of the logits over the temperature."""


def _for_each_row(option: Any, logits: Any, read: tuple[str, ...], kinds: tuple[str, ...]) -> Any:
    """An array [N] of a type that is `read`. The extension refuses one that is of other `kinds`."""
    torch = sys.modules.get("torch")
    if torch and isinstance(option, torch.Tensor):
        if option.dtype is getattr(torch, read[0]) and option.ndim == 1:
            return option
    elif torch and torch.compiler.is_dynamo_compiling():
        option = torch.as_tensor(option).to(logits.device)  # NumPy's numbers are traced as arrays.
    name = dtype_name(option.dtype)
    if (name in read and option.ndim == 1) or not name.startswith(kinds):
        return option
    converted = empty(option, option.shape or shape_of(logits)[:1], read[0])
    converted[...] = option
    return converted


def _no_option(operator: str, name: str, option: object, expected: str) -> Error:
    return Error(
        f"{operator}: {name} has type {type(option).__name__}; "
        f"expected {expected}, or a tensor with one for each row"
    )


def _floats(operator: str, name: str, option: Any, logits: Any) -> tuple[Any, Any]:
    """An option as two arguments of a flat call: a tensor and a number."""
    if type(option) is float or option is None:
        return None, option
    if type(option) is int:
        return None, float(option)
    if is_array(option):
        return _for_each_row(option, logits, ("float32",), ("float", "bfloat", "int", "uint")), None
    if not isinstance(option, Real):
        raise _no_option(operator, name, option, "a number")
    return None, float(option)


def _integers(operator: str, name: str, option: Any, logits: Any) -> tuple[Any, Any]:
    if type(option) is not int and not is_traced_integer(option):
        if option is None:
            return None, None
        if is_array(option):
            return _for_each_row(option, logits, ("int64", "int32"), ("int", "uint")), None
        if not isinstance(option, Integral):
            raise _no_option(operator, name, option, "an integer")
        option = int(option)
    if -(1 << 63) <= option < 1 << 63:
        return None, option
    # Seeds are often unsigned, and only their bits count.
    if name == "seeds" and 0 <= option < 1 << 64:
        return None, option - (1 << 64)
    raise Error(f"{operator}: {name} is {option}; expected a 64-bit integer")


def _workspace(logits: Any, histories: bool = False) -> Any:
    """What a GPU needs, as `sampling_workspace_bytes` in sampling.hpp."""
    if getattr(logits, "is_cpu", True) or logits.ndim != 2:
        return None
    rows, width = logits.shape
    size = rows * (_WORKSPACE_BYTES_PER_ROW + width * (5 if histories else 1))
    return empty(logits, (size,), "uint8")


def _penalties(operator: str, logits: Any, repetition: Any, frequency: Any, presence: Any) -> Any:
    if repetition is None and frequency is None and presence is None:
        return _NO_PENALTIES
    return (
        *_floats(operator, "repetition_penalty", repetition, logits),
        *_floats(operator, "frequency_penalty", frequency, logits),
        *_floats(operator, "presence_penalty", presence, logits),
    )


def _filters(
    operator: str, logits: Any, temperature: Any, top_k: Any, top_p: Any, min_p: Any
) -> tuple[Any, ...]:
    are_plain = type(temperature) is type(top_p) is type(min_p) is float and type(top_k) is int
    if are_plain and 0 <= top_k < 1 << 63:
        return None, temperature, None, top_k, None, top_p, None, min_p
    return (
        *_floats(operator, "temperature", temperature, logits),
        *_integers(operator, "top_k", top_k, logits),
        *_floats(operator, "top_p", top_p, logits),
        *_floats(operator, "min_p", min_p, logits),
    )


def _softmax_options(operator: str, logits: Any, temperature: Any, soft_cap: Any) -> Any:
    return (
        *_floats(operator, "temperature", temperature, logits),
        *_floats(operator, "soft_cap", soft_cap, logits),
        _workspace(logits),
    )


def sample(
    logits: T,
    *,
    seeds: Integers | None = None,
    positions: Integers | None = None,
    temperature: Floats = 1.0,
    top_k: Integers = 0,
    top_p: Floats = 1.0,
    min_p: Floats = 0.0,
    mask: Tensor | None = None,
    soft_cap: Floats | None = None,
    bias: Tensor | None = None,
    prompt_ids: Tensor | None = None,
    output_ids: Tensor | None = None,
    prompt_counts: Tensor | None = None,
    output_counts: Tensor | None = None,
    repetition_penalty: Floats | None = None,
    frequency_penalty: Floats | None = None,
    presence_penalty: Floats | None = None,
    out: T | None = None,
) -> T:
    """Draws a token for each row, as int64 [N]. It depends on that row's arguments alone.

    The steps are soft_cap, bias, mask, the penalties, temperature, min_p, top_k, top_p, and the
    draw. A row with a NaN, or with no allowed token above −∞, gives −1. Each option that is a
    number may also be a tensor [N].

    Args:
        logits: [N, V] in f32, f16 or bf16.
        seeds, positions: A request's seed, and its token's place in the sequence. With the token
            they decide its noise. Both are required unless `temperature` is the number 0.
        temperature: Divides the logits. At 0 the result is the best token.
        top_k: Keeps exactly the best k, the lower index first among equals. 0 keeps all.
        top_p: Keeps the fewest best tokens that hold this share of the mass that is left.
        min_p: Drops tokens under this share of the best one's probability.
        mask: int32 [N, words]. Token v is allowed if bit v % 32 of word v // 32 is there and set.
        soft_cap: x becomes c · tanh(x / c). 0 is none.
        bias: [V] or [N, V], to add.
        prompt_ids, output_ids: int32 or int64 [N, length], padded with −1.
        prompt_counts, output_counts: int32 [N, V], in place of the ids or beside them.
        repetition_penalty: Divides the positive logits of tokens in the prompt or the output, and
            multiplies their others.
        frequency_penalty: Is subtracted for each time that a token is in the output.
        presence_penalty: Is subtracted once if a token is in the output.
    """
    if out is None:
        out = empty(logits, shape_of(logits)[:1], "int64")
    kernels().sample(
        logits,
        *_integers("sample", "seeds", seeds, logits),
        *_integers("sample", "positions", positions, logits),
        *_filters("sample", logits, temperature, top_k, top_p, min_p),
        mask, *_floats("sample", "soft_cap", soft_cap, logits), bias,
        prompt_ids, output_ids, prompt_counts, output_counts,
        *_penalties("sample", logits, repetition_penalty, frequency_penalty, presence_penalty),
        _workspace(logits, prompt_ids is not None or output_ids is not None),
        out,
    )  # fmt: skip
    return out


def filter_logits(
    logits: T,
    *,
    temperature: Floats = 1.0,
    top_k: Integers = 0,
    top_p: Floats = 1.0,
    min_p: Floats = 0.0,
    mask: Tensor | None = None,
    soft_cap: Floats | None = None,
    bias: Tensor | None = None,
    prompt_ids: Tensor | None = None,
    output_ids: Tensor | None = None,
    prompt_counts: Tensor | None = None,
    output_counts: Tensor | None = None,
    repetition_penalty: Floats | None = None,
    frequency_penalty: Floats | None = None,
    presence_penalty: Floats | None = None,
    out: T | None = None,
) -> T:
    """The logits that `sample` draws from with these options, and −∞ for the tokens that it drops.

    They are f32 unless `out` has another float type. At a temperature of 0 only the best is left,
    undivided. A row for which `sample` gives −1 is all NaN.
    """
    name = "filter_logits"
    if out is None:
        out = empty(logits, shape_of(logits), "float32")
    kernels().filter_logits(
        logits,
        *_filters(name, logits, temperature, top_k, top_p, min_p),
        mask, *_floats(name, "soft_cap", soft_cap, logits), bias,
        prompt_ids, output_ids, prompt_counts, output_counts,
        *_penalties(name, logits, repetition_penalty, frequency_penalty, presence_penalty),
        _workspace(logits, prompt_ids is not None or output_ids is not None),
        out,
    )  # fmt: skip
    return out


def logprobs(
    logits: T,
    ids: Tensor | None = None,
    *,
    top: int = 0,
    temperature: Floats = 1.0,
    soft_cap: Floats | None = None,
    out: tuple[T | None, ...] | None = None,
) -> Logprobs[T]:
    """A few log-probabilities of each row, with `log_softmax`'s bits, without writing out the row.

    Args:
        logits, temperature, soft_cap: As for `sample`.
        ids: int32 or int64 [N]. An id of −1 gives NaN and a rank of −1. Without ids, `chosen` and
            `ranks` are None.
        top: How many of the best tokens to list: at most V, and at most 1,024.
        out: The five results, such as an earlier call's. None stands for one to allocate.
    """
    shape = shape_of(logits)
    rows, most = shape[:1], min(shape[1], MAX_TOP) if len(shape) == 2 else MAX_TOP
    if not isinstance(top, (int, Integral)) or not 0 <= top <= most:
        raise Error(f"logprobs: top is {top!r}; expected an integer from 0 to {most}")
    if out is not None and not (isinstance(out, (tuple, list)) and len(out) == 5):
        raise Error(f"logprobs: out is a {type(out).__name__}; expected a tuple of 5")
    chosen, ranks, top_ids, top_values, logsumexp = out or (None,) * 5
    if top_ids is not None and shape_of(top_ids)[-1] != top:
        raise Error(f"logprobs: top is {top}; expected out's, {shape_of(top_ids)[-1]}")
    result = Logprobs(
        empty(logits, rows, "float32") if chosen is None and ids is not None else chosen,
        empty(logits, rows, "int64") if ranks is None and ids is not None else ranks,
        empty(logits, (*rows, top), "int64") if top_ids is None else top_ids,
        empty(logits, (*rows, top), "float32") if top_values is None else top_values,
        empty(logits, rows, "float32") if logsumexp is None else logsumexp,
    )
    options = _softmax_options("logprobs", logits, temperature, soft_cap)
    kernels().logprobs(logits, ids, *options, *result)
    return result


def softmax(
    logits: T, *, temperature: Floats = 1.0, soft_cap: Floats | None = None, out: T | None = None
) -> T:
    """Each row's probabilities, in f32 unless `out` has another float type.

    The arguments are as for `sample`. At a temperature of 0 the best token has all the probability.
    """
    if out is None:
        out = empty(logits, shape_of(logits), "float32")
    kernels().softmax(logits, *_softmax_options("softmax", logits, temperature, soft_cap), out)
    return out


def log_softmax(
    logits: T, *, temperature: Floats = 1.0, soft_cap: Floats | None = None, out: T | None = None
) -> T:
    """The logarithms of `softmax`, which stay accurate where that rounds to 0."""
    if out is None:
        out = empty(logits, shape_of(logits), "float32")
    options = _softmax_options("log_softmax", logits, temperature, soft_cap)
    kernels().log_softmax(logits, *options, out)
    return out
