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
_TEMPORARY = ".sweep-{}.tmp"
_ABANDONED_SECONDS = 3600

Location = Path | Remote


def locate(name: str | os.PathLike[str] | Remote, folder: Path = Path()) -> Location:
    """A URL, or else a path that starts at `folder`."""
    if isinstance(name, Remote):
        return name
    if not (url := _URL.match(text := os.fspath(name))):
        if re.match("(s3|gs):/", text):  # it must not become a local folder that goes with the machine
            raise InputError(f"{text}: a URL needs two slashes. Give it as text, since a Path drops one.")
        return folder / Path(name).expanduser()
    scheme, bucket, key = url[1].lower(), url[2], url[3]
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
    if isinstance(location, Path):
        yield location
        return
    with tempfile.TemporaryDirectory() as folder:
        location.download(copy := Path(folder, "copy"))
        yield copy


@contextlib.contextmanager
def replacing(target: Location) -> Iterator[IO[bytes]]:
    """A file that takes its name only once it is whole and stored."""
    if isinstance(target, Remote):
        with tempfile.TemporaryDirectory() as folder:
            with replacing(copy := Path(folder, "copy")) as file:
                yield file
            target.upload(copy)
        return
    temporary = _temporary_in(target.parent)
    try:
        with _writing(target):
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
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        (trial := _temporary_in(folder)).touch()
        trial.unlink()


def clear_abandoned(folder: Path) -> None:
    """Deletes the files that a killed command was writing. A recent one may be a live command's."""
    for file in folder.glob(_TEMPORARY.format("[0-9a-f]" * 32)):
        with contextlib.suppress(OSError):
            if time.time() - file.stat().st_mtime > _ABANDONED_SECONDS:
                file.unlink()


def relative(path: Path, start: Path) -> str:
    """With forward slashes. On Windows, no relative path leads to another drive."""
    path, start = path.resolve(), start.resolve()
    return Path(os.path.relpath(path, start) if path.drive == start.drive else path).as_posix()


def _replace(temporary: Path, target: Path) -> None:
    """Windows refuses for as long as someone is reading the target."""
    for _ in range(50 if os.name == "nt" else 0):
        try:
            temporary.replace(target)
            return
        except PermissionError:
            time.sleep(0.1)
    temporary.replace(target)


def _temporary_in(folder: Path) -> Path:
    return folder / _TEMPORARY.format(uuid.uuid4().hex)


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        fix = "Free some space" if is_full else "Make it writable or choose another place"
        raise SweepError(
            f"Cannot write {path}: {error.strerror or error}. {fix}, and run the command again. "
            "Stored runs are safe."
        ) from error
