"""Objects in S3 and Google Cloud Storage, and how long sweep waits for them."""

import contextlib
import datetime
import logging
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO

import pyarrow as pa
import pyarrow.fs

from sweep._util import s3
from sweep.errors import SweepError

# All in seconds.
_ARROW_TIMEOUT = 5  # short, since nothing can interrupt Arrow while it waits
_PROBE_TIMEOUT = 15.0
_RETRY_PAUSES = (0.5, 1.0, 2.0)
_OUTAGE_PAUSE = 5.0
_LONGEST_OUTAGE = 1800.0

_DOWNLOAD_CHUNK_BYTES = 16 << 20

_retries_disabled = threading.Event()
_log = logging.getLogger("sweep")


class BucketError(SweepError):
    """A bucket did not answer, or refused."""


@dataclass(frozen=True)
class Remote:
    """An object or a prefix in a bucket, with those methods of `Path` that sweep uses."""

    scheme: str
    key: PurePosixPath  # from the bucket's name on
    filesystem: pyarrow.fs.FileSystem = field(compare=False, repr=False)

    @classmethod
    def of(cls, scheme: str, key: PurePosixPath) -> Remote:
        """Sets up the file system for a bucket, as the environment configures it."""
        if scheme == "gs":
            retry_time_limit = datetime.timedelta(seconds=_ARROW_TIMEOUT)
            return cls(scheme, key, pyarrow.fs.GcsFileSystem(retry_time_limit=retry_time_limit))
        bucket = key.parts[0]
        endpoint = s3.custom_endpoint()
        proxy = s3.find_proxy(endpoint or f"{bucket}.s3.amazonaws.com")
        region = None
        if not endpoint and not proxy:  # Arrow's lookup cannot use either
            unconnected = cls(scheme, key, filesystem=None)
            region = unconnected._retry("reach", pyarrow.fs.resolve_s3_region, bucket)
        return cls(scheme, key, s3.open_filesystem(endpoint, proxy, region, _ARROW_TIMEOUT))

    def __str__(self) -> str:
        return f"{self.scheme}://{self.key}"

    def __truediv__(self, name: str) -> Remote:
        return Remote(self.scheme, self.key / name, self.filesystem)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def stem(self) -> str:
        return self.key.stem

    @property
    def suffix(self) -> str:
        return self.key.suffix

    def with_name(self, name: str) -> Remote:
        return Remote(self.scheme, self.key.with_name(name), self.filesystem)

    def resolve(self) -> Remote:
        return self

    def is_file(self) -> bool:
        is_bucket = len(self.key.parts) == 1
        return not is_bucket and self._retry("read", self.filesystem.get_file_info, str(self.key)).is_file

    exists = is_file  # unlike a local folder, a prefix never stops an object from taking its name

    def glob(self, pattern: str) -> list[Remote]:
        selector = pyarrow.fs.FileSelector(str(self.key), allow_not_found=True)
        listing = self._retry("list", self.filesystem.get_file_info, selector)
        children = (self / info.base_name for info in listing)
        return [child for child in children if child.key.match(pattern)]

    def open(self, mode: str) -> IO[bytes]:
        """Opens the object for random access. Reads from the file are not retried."""
        assert mode == "rb"

        def start() -> IO[bytes]:
            file = self.filesystem.open_input_file(str(self.key))
            if file.closed:  # on GCS this requests the content, and a failure shows in no other way
                raise OSError("The download did not start.")
            return file

        return self._retry("read", start)

    def read_bytes(self, size: int | None = None) -> bytes:
        """Returns the object's content, or only its first `size` bytes."""

        def read() -> bytes:
            with self._input_stream() as stream:
                return stream.read(size)

        return self._retry("read", read)

    def unlink(self) -> None:
        """Deletes the object. It tries once, and fails with an `OSError` as `Path.unlink` does."""
        self._call_once(self.filesystem.delete_file, str(self.key))

    def download(self, file: Path) -> None:
        def copy() -> None:
            with self._input_stream() as source, file.open("wb") as target:
                shutil.copyfileobj(source, target, _DOWNLOAD_CHUNK_BYTES)

        self._retry("read", copy)

    def upload(self, file: Path) -> None:
        """Stores a local file as this object, which appears whole or not at all.

        Arrow's stream stores what it has however it is closed, so it gets everything in one call, in a thread
        that no Ctrl-C reaches. Only `close` reports a failure, and `pyarrow.fs.copy_files` does not call it.
        """

        def send(content: pa.Buffer) -> None:
            try:
                with self.filesystem.open_output_stream(str(self.key), compression=None) as stream:
                    stream.write(content)
            except FileNotFoundError as error:  # the bucket is missing, not an object
                raise OSError(str(error)) from None

        with pa.memory_map(str(file)) as mapped, ThreadPoolExecutor(1) as thread:
            content = mapped.read_buffer()
            self._retry("write", lambda: thread.submit(send, content).result())

    def _input_stream(self) -> pa.NativeFile:
        return self.filesystem.open_input_stream(str(self.key), compression=None)

    def _retry[Result](self, action: str, function: Callable[..., Result], *arguments: object) -> Result:
        """Calls `function`, with retries. Any failure but a missing object ends as a `BucketError`."""
        pauses = iter(_RETRY_PAUSES)
        while True:
            try:
                return self._call_once(function, *arguments)
            except FileNotFoundError:
                raise
            except OSError as error:
                pause = next(pauses, None)
                if pause is None or _retries_disabled.wait(pause):
                    raise BucketError(f"Cannot {action} {self}. {self._advice()} {error}") from error

    def _advice(self) -> str:
        """Says what to check when the bucket fails."""
        advice = "Check the bucket's name and your credentials."
        profile = s3.role_profile() if self.scheme == "s3" else None
        if profile is None:
            return advice
        return (
            f'{advice} The AWS profile "{profile}" has a role_arn, which Arrow may ignore. Set AWS_PROFILE '
            f'to a new profile with "credential_process = aws configure export-credentials --profile '
            f'{profile}".'
        )

    def _call_once[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        """Calls `function` once, and raises any failure of the bucket as an `OSError`."""
        try:
            if self.scheme == "gs":
                _call_with_timeout(self._probe, _PROBE_TIMEOUT)
            return function(*arguments)
        except MemoryError:
            raise
        except pa.ArrowException as error:  # Arrow picks the type by HTTP status: a 400 is `ArrowInvalid`
            raise OSError(str(error)) from error

    def _probe(self) -> None:
        """Checks that GCS answers and that there is an access token, by asking for an absent object.

        Arrow's GCS client has no timeout to set, and it lists a bucket as empty if the token server says 404.
        The timeout is on this request because a real one may be long, and an abandoned upload could land
        on top of a newer one.
        """
        try:
            self.filesystem.open_input_stream(f"{self.key.parts[0]}/.sweep-probe").close()
        except (FileNotFoundError, PermissionError) as error:  # credentials may cover only one prefix
            if "access token" in str(error):
                raise PermissionError(str(error)) from error


def _call_with_timeout(function: Callable[[], None], seconds: float) -> None:
    """Calls `function`, and raises `TimeoutError` if it takes longer than `seconds`.

    It runs in a daemon thread, since the process would wait for an executor's at exit.
    """
    outcome = Future[None]()

    def call() -> None:
        try:
            function()
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=call, daemon=True)
    thread.start()
    thread.join(seconds)
    if not outcome.done():
        raise TimeoutError(f"There was no answer in {seconds:g} s.")
    outcome.result()


@contextlib.contextmanager
def without_retries() -> Iterator[None]:
    """Turns retries off in every thread, so that a sweep which is being stopped waits for no bucket."""
    _retries_disabled.set()
    try:
        yield
    finally:
        _retries_disabled.clear()


class Outage:
    """Lets a sweep that is under way go on while its bucket fails, but not for ever."""

    def __init__(self) -> None:
        self._failing_since: float | None = None

    @contextlib.contextmanager
    def tolerated(self) -> Iterator[None]:
        """Suppresses a `BucketError` in the block, unless the bucket has been failing for too long."""
        try:
            yield
            self._failing_since = None
        except BucketError as error:
            if self._failing_since is None:
                if not _retries_disabled.is_set():
                    minutes = _LONGEST_OUTAGE // 60
                    _log.warning("%s\nsweep goes on, and keeps trying for %d minutes.", error, minutes)
                self._failing_since = time.monotonic()
            if time.monotonic() - self._failing_since >= _LONGEST_OUTAGE:
                raise

    def retry[Result](self, function: Callable[[], Result]) -> Result:
        """Calls `function` again and again, until it succeeds or the bucket has been failing for too long."""
        while True:
            with self.tolerated():
                return function()
            time.sleep(_OUTAGE_PAUSE)
