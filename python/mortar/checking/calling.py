"""Runs a kernel, or mortar, on a call, and checks everything about it but the values."""

import contextlib
import functools
import inspect
import logging
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from mortar import Error, Rounding
from mortar.calls.arguments import (
    ACTIVATIONS,
    TABLES,
    WEIGHTS,
    Arguments,
    bits,
    dtype_name,
    map_tensors,
    tensors_of,
    without,
)
from mortar.calls.operators import Operator
from mortar.checking.faults import AbsentDeviceError, Fault, FaultError, UnsupportedError
from mortar.checking.memory import GuardedCall, MarkedAllocations, to_host

Kernel = Callable[..., Any]
Results = tuple[Tensor | None, ...]

# Types that mortar also takes as plain bytes.
_BYTE_TYPES = (torch.float4_e2m1fn_x2, torch.float8_e8m0fnu)


@dataclass(frozen=True)
class Outcome:
    """What a call returned, and its arguments afterwards, on the host."""

    results: Results
    arguments: Arguments
    # A result came in the type that PyTorch promotes the operands to, and has been narrowed.
    promoted: bool = False


def as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def one_line(error: BaseException) -> str:
    text = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def run_mortar(operator: Operator, arguments: Arguments, rounding: Rounding) -> Outcome:
    """The oracle. It leaves `arguments` as they were."""
    written = {id(tensor) for tensor in tensors_of(operator.written(arguments)).values()}
    copies = map_tensors(arguments, lambda _, t: to_host(t) if id(t) in written else t)
    result = operator.function(**copies, **{"rounding": rounding} if operator.flags else {})
    return Outcome(as_tuple(result) if operator.results else (), copies)


def _describe(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{dtype_name(value.dtype)} {list(value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"


def _is_promoted(result: Any, expected: Tensor, arguments: Arguments) -> bool:
    """Whether a 16-bit result came in f32 because an operand, such as the weight, was wider."""
    if not isinstance(result, Tensor) or expected.itemsize != 2:
        return False
    operands = (*ACTIVATIONS, *WEIGHTS, *TABLES)
    dtypes = [tensor.dtype for path, tensor in tensors_of(arguments).items() if path in operands]
    promotion = functools.reduce(torch.promote_types, dtypes, expected.dtype)
    return result.dtype == promotion != expected.dtype


def _conform(
    name: str, result: Any, expected: Tensor | None, device: torch.device
) -> Tensor | None:
    """One result on the host, if it is of the right kind."""
    if isinstance(result, Tensor) and expected is not None:
        if result.dtype == torch.uint8 and expected.dtype in _BYTE_TYPES:
            result = result.view(expected.dtype)
        if result.device.type != device.type:
            raise FaultError(
                Fault.WRONG_RESULT, f"returns {name} on {result.device}; expected {device}"
            )
    if _describe(result) != _describe(expected):
        raise FaultError(
            Fault.WRONG_RESULT,
            f"returns {_describe(result)} as {name}; expected {_describe(expected)}",
        )
    if expected is None:
        return None
    column_major = expected.ndim > 1 and expected.stride(-1) != 1 and min(expected.shape[-2:]) > 1
    if name == "scales" and column_major and result.stride(-2) != 1:
        raise FaultError(
            Fault.WRONG_RESULT,
            f"returns scales with strides {result.stride()}; expected column-major ones",
        )
    return to_host(result)


def _is_not_about_the_limit(record: logging.LogRecord) -> bool:
    return "recompile_limit" not in record.getMessage()


@contextlib.contextmanager
def _fail_at_recompile_limit() -> Iterator[None]:
    """Past its limit torch.compile runs the eager code, which is not the kernel under test."""
    dynamo = sys.modules.get("torch._dynamo")
    with contextlib.ExitStack() as stack:
        if dynamo is not None and not dynamo.config.suppress_errors:
            stack.enter_context(dynamo.config.patch(fail_on_recompile_limit_hit=True))
            # The report says it once, where the log would for every case.
            log = logging.getLogger("torch._dynamo.convert_frame")
            log.addFilter(_is_not_about_the_limit)
            stack.callback(log.removeFilter, _is_not_about_the_limit)
        yield


class Subject(Protocol):
    """The kernel under test. Any call may raise UnsupportedError or FaultError."""

    operator: Operator
    device_name: str

    def run(
        self, arguments: Arguments, like: Results, earlier: Arguments | None, marked: bool
    ) -> Outcome:
        """Runs a call whose results should resemble `like`; after `earlier`, in the same memory.

        What a `marked` call allocates starts as an untouched output does.
        """

    def supports(self, arguments: Arguments) -> bool: ...

    def refuses(self, arguments: Arguments) -> bool:
        """Whether the kernel raises, and leaves its arguments as they were."""


class LocalSubject:
    """A kernel in this process. It gets an `implied` option only if it has a parameter for it."""

    def __init__(
        self,
        operator: Operator,
        kernel: Kernel,
        device: str | torch.device,
        implied: tuple[str, ...] = (),
    ) -> None:
        if not callable(kernel):
            raise Error(f"check: kernel has type {type(kernel).__name__}; expected a function")
        try:
            torch.ones(1, device=device).cpu()
        except Exception as error:  # Each back end has its own way to be absent.
            raise AbsentDeviceError(
                f"check: device is {str(device)!r}; expected one that PyTorch can use here "
                f"({one_line(error).partition('. ')[0]})"
            ) from error
        self.operator, self.kernel, self._implied = operator, kernel, implied
        self.device, self.device_name = torch.device(device), str(device)

    def run(
        self, arguments: Arguments, like: Results, earlier: Arguments | None, marked: bool
    ) -> Outcome:
        call = self._place(arguments)
        try:
            if earlier:
                call.load(earlier)
                self._invoke(call.arguments())
                call.load(arguments)
            with MarkedAllocations() if marked else contextlib.nullcontext():
                returned = self._invoke(call.arguments())
            results, promoted = self._collect(returned, like, arguments)
            outcome = Outcome(results, call.read(), promoted)
            modified, stray = call.modified_inputs(), call.stray_bytes()
        except (UnsupportedError, FaultError):
            raise
        except Exception as error:  # A device reports its errors when its results are read.
            raise FaultError(Fault.RAISED, f"raises {one_line(error)}") from error
        if modified:
            raise FaultError(Fault.MODIFIED_INPUT, f"changes its input {', '.join(modified)}")
        for path, count in stray.items():
            raise FaultError(
                Fault.OUTSIDE_VIEW, f"changes {count} bytes between or beyond the rows of {path}"
            )
        if "out" in arguments:
            for result, out in zip(results, as_tuple(outcome.arguments["out"]), strict=True):
                if result is not None and not torch.equal(bits(result), bits(out)):
                    raise FaultError(Fault.IGNORED_ARGUMENT, "returns a result that is not in out")
        return outcome

    def supports(self, arguments: Arguments) -> bool:
        try:
            self._attempt(arguments)
        except UnsupportedError:
            return False
        return True

    def refuses(self, arguments: Arguments) -> bool:
        if self.device.type != "cpu":
            raise UnsupportedError("only a CPU kernel can raise for an index out of range")
        failed = self._attempt(arguments)
        return failed is not None and not failed.modified_inputs()

    def _attempt(self, arguments: Arguments) -> GuardedCall | None:
        """Returns the call if the kernel raised an error."""
        call = self._place(arguments)
        try:
            self._invoke(call.arguments())
        except UnsupportedError:
            raise
        except Exception:
            return call
        return None

    def _place(self, arguments: Arguments) -> GuardedCall:
        try:
            return GuardedCall(arguments, self.operator.written(arguments), self.device)
        except (RuntimeError, TypeError) as error:  # Out of memory, or a type that it lacks.
            raise UnsupportedError(f"cannot be set up on the device: {one_line(error)}") from error

    def _invoke(self, arguments: Arguments) -> Any:
        positional, keywords = self.operator.spell(arguments)
        try:
            self._require_parameters(positional, keywords)
            with torch.no_grad(), _fail_at_recompile_limit():
                return self.kernel(*positional, **keywords)
        except NotImplementedError as error:
            raise UnsupportedError(one_line(error)) from error
        except SystemExit as error:
            raise FaultError(Fault.CRASHED, f"exits with {one_line(error)}") from error
        except Exception as error:
            if type(error).__name__ == "FailOnRecompileLimitHit":
                raise UnsupportedError("past torch._dynamo.config.recompile_limit") from error
            # Also from the call itself, as a wrapper or a torch.nn.Module hides the signature.
            missing = _missing_parameter(error)
            if missing in self._implied and missing in keywords:
                return self._invoke(without(arguments, missing))
            if missing in keywords:
                raise UnsupportedError(f"no parameter {missing}") from error
            raise

    def _require_parameters(self, positional: list[Any], keywords: Arguments) -> None:
        """A kernel declines an option by having no parameter for it."""
        try:
            inspect.signature(self.kernel).bind(*positional, **keywords)
        except ValueError:  # Compiled extensions may have no signature.
            return
        except TypeError as error:
            if _missing_parameter(error):
                raise
            raise UnsupportedError(f"does not fit the signature: {error}") from error

    def _collect(self, returned: Any, like: Results, arguments: Arguments) -> tuple[Results, bool]:
        """The results on the host, and whether any had been promoted."""
        names = self.operator.results
        if not names:
            return (), False
        results = as_tuple(returned) if len(names) > 1 else (returned,)
        if len(results) != len(names):
            raise FaultError(
                Fault.WRONG_RESULT,
                f"returns {', '.join(map(_describe, results))}; expected ({', '.join(names)})",
            )
        collected, promoted = [], False
        for name, result, expected in zip(names, results, like, strict=True):
            if expected is not None and _is_promoted(result, expected, arguments):
                result, promoted = result.to(expected.dtype), True
            collected.append(_conform(name, result, expected, self.device))
        return tuple(collected), promoted


def _missing_parameter(error: Exception) -> str:
    match = re.search(r"unexpected keyword argument '(\w+)'", str(error))
    return match[1] if match and isinstance(error, TypeError) else ""
