"""Keeps the kernel in a process of its own, so that a crash costs one case and not the report.

The process is forked, so the kernel need not be importable or picklable. Only calls go there: all
that judges them stays out of reach of a kernel's stray writes.
"""

import contextlib
import contextvars
import dataclasses
import faulthandler
import io
import multiprocessing
import pickle
import resource
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch import Tensor

from mortar import Error
from mortar.calls.arguments import Arguments, bits
from mortar.calls.operators import Operator
from mortar.checking.calling import LocalSubject, Outcome, Results, Subject
from mortar.checking.faults import AbsentDeviceError, Fault, FaultError
from mortar.checking.memory import laid_out, places_of

_SECONDS_TO_END = 5


def _send(connection: Connection, message: object) -> None:
    """Pickling a tensor would copy its whole buffer, and some are 4 GiB of gaps."""
    tensors: dict[str, Tensor] = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> str | None:
            if not isinstance(value, Tensor) or value.is_meta:
                return None
            tensors[str(id(value))] = value
            return str(id(value))

    Pickler(body := io.BytesIO()).dump(message)
    values = {key: (bits(t).contiguous().numpy(), t.dtype) for key, t in tensors.items()}
    connection.send((body.getvalue(), values, places_of(tensors)))


def _receive(connection: Connection) -> Any:
    body, values, places = connection.recv()
    dense = {key: torch.from_numpy(array).view(dtype) for key, (array, dtype) in values.items()}
    tensors = laid_out(dense, places)

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: str) -> Tensor:
            return tensors[key]

    return Unpickler(io.BytesIO(body)).load()


def _answer(connection: Connection, make: Callable[[], LocalSubject]) -> None:
    # Inductor would hand its compilations to a pool whose threads the fork left behind.
    if inductor_config := sys.modules.get("torch._inductor.config"):
        inductor_config.compile_threads = 1  # type: ignore[attr-defined]
    try:
        subject = make()
    except Error as error:
        _send(connection, error)
        return
    _send(connection, subject.device_name)
    with contextlib.suppress(EOFError, ConnectionError):  # The check is over.
        while True:
            method, arguments = _receive(connection)
            try:
                reply = getattr(subject, method)(*arguments)
            except Exception as error:
                reply = error
            if isinstance(reply, Outcome):
                written = subject.operator.written(reply.arguments)
                reply = dataclasses.replace(reply, arguments=written)
            _send(connection, reply)


def _serve(connection: Connection, other_end: Connection, make: Callable[[], LocalSubject]) -> None:
    other_end.close()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The report names a crash, which may happen dozens of times while its input is cut down.
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # OpenMP would wait for ever for the forking thread's workers. A new thread starts its own.
    thread = threading.Thread(
        target=contextvars.copy_context().run, args=(_answer, connection, make)
    )
    thread.start()
    thread.join()


class IsolatedSubject:
    def __init__(self, operator: Operator, make: Callable[[], LocalSubject]) -> None:
        self.operator, self._make = operator, make
        try:
            self.device_name: str = self._start()
        except FaultError as error:
            raise Error(f"check: loading the kernel {error.diagnosis.message}") from None

    def _start(self) -> Any:
        context = multiprocessing.get_context("fork")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, self._connection, self._make))
        self._process.start()
        theirs.close()
        return self._reply()

    def close(self) -> None:
        self._connection.close()
        self._process.join(_SECONDS_TO_END)
        self._process.kill()
        self._process.join()

    def _reply(self) -> Any:
        try:
            reply = _receive(self._connection)
        except (EOFError, OSError):
            self.close()
            status = self._process.exitcode or 0
            how = f"status {status}" if status >= 0 else signal.Signals(-status).name
            raise FaultError(Fault.CRASHED, f"ends its process with {how}") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _ask(self, method: str, *arguments: object) -> Any:
        if self._connection.closed:
            self._start()
        with contextlib.suppress(ConnectionError):  # It has died, which the reply will show.
            _send(self._connection, (method, arguments))
        return self._reply()

    def run(
        self, arguments: Arguments, like: Results, earlier: Arguments | None, marked: bool
    ) -> Outcome:
        outcome: Outcome = self._ask("run", arguments, like, earlier, marked)
        return dataclasses.replace(outcome, arguments=arguments | outcome.arguments)

    def supports(self, arguments: Arguments) -> bool:
        try:
            return bool(self._ask("supports", arguments))
        except FaultError:  # It tried.
            return True

    def refuses(self, arguments: Arguments) -> bool:
        return bool(self._ask("refuses", arguments))


@contextlib.contextmanager
def open_subject(
    operator: Operator, make: Callable[[], LocalSubject], isolate: bool
) -> Iterator[Subject]:
    """In this process if it may have no children, or has started a GPU that a child cannot use."""
    isolated = None
    if isolate and not (multiprocessing.current_process().daemon or torch.cuda.is_initialized()):
        with contextlib.suppress(AbsentDeviceError):
            isolated = IsolatedSubject(operator, make)
    if isolated is None:
        yield make()
        return
    with contextlib.closing(isolated):
        yield isolated
