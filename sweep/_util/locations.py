"""Files on this machine and in buckets, named and used alike."""

import contextlib
import errno
import os
import re
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from sweep._util.buckets import Remote
from sweep.errors import InputError, SweepError

_URL = re.compile(r"(\w+)://([^/]*)(.*)", re.DOTALL)
_TEMPORARY_NAME = ".sweep-{}.tmp"
_ABANDONED_SECONDS = 3600
_WINDOWS_RETRIES = 50
_WINDOWS_PAUSE_SECONDS = 0.1

Location = Path | Remote


def locate(name: str | os.PathLike[str] | Remote, folder: Path = Path()) -> Location:
    """Parses a bucket's URL, or else a local path, which is relative to `folder`."""
    if isinstance(name, Remote):
        return name
    text = os.fspath(name)
    url = _URL.match(text)
    if not url:
        if re.match("(s3|gs):/", text):  # it must not become a local folder that goes with the machine
            raise InputError(f"{text}: a URL needs two slashes. Give it as text, since a Path drops one.")
        return folder / Path(name).expanduser()
    scheme, bucket, key = url.groups()
    scheme = scheme.lower()
    if scheme not in ("s3", "gs") or not re.fullmatch(r"[\w.-]+", bucket):
        # The URL is not repeated: it may hold a password.
        raise InputError(
            f"Cannot use this {scheme}:// URL. Write s3://BUCKET/NAME or gs://BUCKET/NAME, and leave "
            "credentials to the environment."
        )
    return Remote.of(scheme, PurePosixPath(bucket + key))


def read_start(location: Location, size: int) -> bytes:
    """Returns the first `size` bytes of a file. From a bucket, a read that fails is retried."""
    if isinstance(location, Remote):
        return location.read_bytes(size)
    with location.open("rb") as file:
        return file.read(size)


@contextlib.contextmanager
def local_copy(location: Location) -> Iterator[Path]:
    """Yields a local file as it is, and an object in a bucket as a temporary download."""
    if isinstance(location, Path):
        yield location
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "copy")
        location.download(copy)
        yield copy


@contextlib.contextmanager
def replacing(target: Location) -> Iterator[IO[bytes]]:
    """Opens a file for an atomic write: it takes the name `target` only once it is whole and stored."""
    if isinstance(target, Remote):
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "copy")
            with replacing(copy) as file:
                yield file
            target.upload(copy)
        return
    temporary = _temporary_in(target.parent)
    try:
        with _explain_write_errors(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            with temporary.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            _replace(temporary, target)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def check_writable(folder: Path) -> None:
    """Creates the folder if need be, and raises a `SweepError` unless a file can be written in it."""
    with _explain_write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        trial = _temporary_in(folder)
        trial.touch()
        trial.unlink()


def clear_abandoned(folder: Path) -> None:
    """Deletes the files that a killed command was writing. A recent one may be a live command's."""
    any_uuid = "[0-9a-f]" * 32
    for file in folder.glob(_TEMPORARY_NAME.format(any_uuid)):
        with contextlib.suppress(OSError):
            if time.time() - file.stat().st_mtime > _ABANDONED_SECONDS:
                file.unlink()


def relative(path: Path, start: Path) -> str:
    """Returns `path` relative to `start`, with forward slashes."""
    path, start = path.resolve(), start.resolve()
    if path.drive != start.drive:  # on Windows, no relative path leads to another drive
        return path.as_posix()
    return Path(os.path.relpath(path, start)).as_posix()


def _replace(temporary: Path, target: Path) -> None:
    """Renames a file over another, with retries on Windows, which refuses while someone reads the target."""
    retries = _WINDOWS_RETRIES if os.name == "nt" else 0
    for _ in range(retries):
        try:
            temporary.replace(target)
            return
        except PermissionError:
            time.sleep(_WINDOWS_PAUSE_SECONDS)
    temporary.replace(target)


def _temporary_in(folder: Path) -> Path:
    return folder / _TEMPORARY_NAME.format(uuid.uuid4().hex)


@contextlib.contextmanager
def _explain_write_errors(path: Path) -> Iterator[None]:
    """Turns an `OSError` in the block into a `SweepError` that says what to do."""
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        fix = "Free some space" if is_full else "Make it writable or choose another place"
        raise SweepError(
            f"Cannot write {path}: {error.strerror or error}. {fix}, and run the command again. "
            "Stored runs are safe."
        ) from error
