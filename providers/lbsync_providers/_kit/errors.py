"""A cloud's failures, and passing over those that are expected."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from lbsync.provider import ProviderError, Refused

T = TypeVar("T")


class ApiError(ProviderError):
    """A failure in the API's own error format, which a caller may know by its code or HTTP status.

    A proxy's error page must not get a `status`: a 404 here says that the resource is gone.
    """

    def __init__(self, message: str, code: str = "", *, status: int = 0) -> None:
        super().__init__(message)
        self.code = code
        self.status = status


class ApiRefusal(ApiError, Refused):
    """One that no retry mends."""


@contextmanager
def ignoring(*codes: str | int) -> Iterator[None]:
    """Passes over an ApiError that has one of these codes or statuses."""
    try:
        yield
    except ApiError as error:
        if error.code not in codes and error.status not in codes:
            raise


@contextmanager
def raising(error: Callable[[str], ProviderError], *codes: str | int) -> Iterator[None]:
    """Raises `error(message)` in place of an ApiError that has one of these codes or statuses."""
    try:
        yield
    except ApiError as found:
        if found.code in codes or found.status in codes:
            raise error(str(found)) from None
        raise


def unless_refused(read: Callable[[], T]) -> T | None:
    """For what must go on while a Service is refused: its status, and keeping its targets in step."""
    try:
        return read()
    except Refused:
        return None


def one_line(text: str, limit: int = 300) -> str:
    line = " ".join(text.split())
    return line if len(line) <= limit else f"{line[:limit]}..."
