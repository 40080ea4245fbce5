"""A function call over a connection between two processes, either of which may die at any moment.

The caller sends a pickled request and receives the result, and the other process serves the request.
"""

import contextlib
import pickle
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

Reply = tuple[BaseException | None, Any]  # a call's error, or else its result


class Disconnected(BrokenExecutor):
    """The process at the other end has gone."""


@contextlib.contextmanager
def connected() -> Iterator[None]:
    """Raises `Disconnected` if a connection breaks within the block."""
    try:
        yield
    except EOFError, OSError:
        raise Disconnected("The worker died.") from None


def encode_request(function: Callable[..., Any], arguments: tuple[Any, ...]) -> bytes:
    """Pickles a call, for `send`."""
    return cloudpickle.dumps((function, arguments))


def send(connection: Connection, message: bytes) -> None:
    with connected():
        connection.send_bytes(message)


def receive(connection: Connection) -> Any:
    """Waits for the oldest call, and returns its result or raises its error."""
    return unwrap(read_message(connection))


def serve(connection: Connection) -> None:
    """Waits for one call, runs it, and sends back its result or its error."""
    try:
        function, arguments = read_message(connection)
        result = function(*arguments)
        send(connection, cloudpickle.dumps((None, result)))
    except BaseException as error:  # if the connection itself has failed, so does this
        error.add_note(f"In the worker:\n{traceback.format_exc()}")
        send(connection, cloudpickle.dumps((error, None)))


def read_message(connection: Connection) -> Any:
    """Waits for the next request or reply, and unpickles it."""
    with connected():
        message = connection.recv_bytes()
    return pickle.loads(message)


def unwrap(reply: Reply) -> Any:
    """Returns a reply's result, or raises its error."""
    error, result = reply
    if error:
        raise error
    return result
