"""A function call over a line between two processes, either of which may die at any moment."""

import contextlib
import pickle
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

Reply = tuple[BaseException | None, Any]  # a call's error, or else its result


class HungUp(BrokenExecutor):
    """The process at the other end has gone."""


@contextlib.contextmanager
def connected() -> Iterator[None]:
    try:
        yield
    except EOFError, OSError:
        raise HungUp("The worker died.") from None


def question(function: Callable[..., Any], arguments: tuple[Any, ...]) -> bytes:
    return cloudpickle.dumps((function, arguments))


def send(line: Connection, content: bytes) -> None:
    with connected():
        line.send_bytes(content)


def hear(line: Connection) -> Any:
    """Returns the result of the oldest call, or raises its error."""
    return result_of(receive(line))


def result_of(reply: Reply) -> Any:
    error, result = reply
    if error:
        raise error
    return result


def answer(line: Connection) -> None:
    try:
        function, arguments = receive(line)
        send(line, cloudpickle.dumps((None, function(*arguments))))
    except BaseException as error:  # if the line itself has failed, so does this
        error.add_note(f"In the worker:\n{traceback.format_exc()}")
        send(line, cloudpickle.dumps((error, None)))


def receive(line: Connection) -> Any:
    with connected():
        content = line.recv_bytes()
    return pickle.loads(content)
