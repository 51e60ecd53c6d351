"""The errors of `Rope.from_config`."""

import contextlib
from collections.abc import Iterator

from mortar.errors import Error


def refusal(message: str) -> Error:
    return Error(f"Rope.from_config: {message}")


@contextlib.contextmanager
def refusing_failures(action: str) -> Iterator[None]:
    """Transformers meets a bad configuration with any kind of exception."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise refusal(f"Transformers cannot {action}: {type(error).__name__}: {error}") from error
