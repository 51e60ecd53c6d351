"""Turns a failure in code that is not mortar's into one line."""

from collections.abc import Iterator
from contextlib import contextmanager

from mortar import Error
from mortar.checking.calling import one_line


@contextmanager
def reported_as(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A model, a file's parser or a user's function may raise anything.
        raise Error(f"{what}: {one_line(error)}") from error
