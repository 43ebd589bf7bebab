"""Lets long work say what it is doing, to whoever chooses to listen."""

from collections.abc import Callable
from contextvars import ContextVar

listener: ContextVar[Callable[[str], object]] = ContextVar("listener", default=lambda _: None)


def now(activity: str) -> None:
    listener.get()(activity)
