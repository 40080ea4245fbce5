"""Objects in S3 and Google Cloud Storage, and how long sweep waits for them."""

import configparser
import contextlib
import datetime
import logging
import os
import shutil
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO

import pyarrow as pa
import pyarrow.fs

from sweep.errors import InputError, SweepError

# All in seconds. Arrow's own patience is kept short, since nothing can interrupt it.
_SILENCE = 5
_PROBE_TIMEOUT = 15.0
_RETRY_PAUSES = (0.5, 1.0, 2.0)
_OUTAGE_PAUSE, _LONGEST_OUTAGE = 5.0, 1800.0

_hurry = threading.Event()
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
            retry_time_limit = datetime.timedelta(seconds=_SILENCE)
            return cls(scheme, key, pyarrow.fs.GcsFileSystem(retry_time_limit=retry_time_limit))
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        proxy = _proxy_for(endpoint or f"{key.parts[0]}.s3.amazonaws.com")
        region = None  # the one in the user's AWS settings
        if not endpoint and not proxy:  # Arrow's lookup cannot use either
            region = cls(scheme, key, None)._tried("reach", pyarrow.fs.resolve_s3_region, key.parts[0])
        try:
            filesystem = pyarrow.fs.S3FileSystem(
                region=region,
                endpoint_override=endpoint or None,
                proxy_options=proxy,
                connect_timeout=_SILENCE,
                request_timeout=_SILENCE,
                retry_strategy=pyarrow.fs.AwsStandardS3RetryStrategy(max_attempts=2),
                allow_delayed_open=True,  # a small object takes one request
            )
        except pa.ArrowInvalid:
            if not proxy:
                raise
            # Arrow's message repeats the proxy's URL, which may hold a password.
            raise InputError(
                "Cannot use this proxy for S3. Write HTTPS_PROXY or HTTP_PROXY as http://HOST:PORT, or list "
                "the S3 host in NO_PROXY."
            ) from None
        return cls(scheme, key, filesystem)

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
        return not is_bucket and self._tried("read", self.filesystem.get_file_info, str(self.key)).is_file

    exists = is_file  # a prefix is in nobody's way

    def glob(self, pattern: str) -> list[Remote]:
        selector = pyarrow.fs.FileSelector(str(self.key), allow_not_found=True)
        found = (
            self / info.base_name for info in self._tried("list", self.filesystem.get_file_info, selector)
        )
        return [each for each in found if each.key.match(pattern)]

    def open(self, mode: str) -> IO[bytes]:
        """Opens the object for random access. Reads from the file are not retried."""
        assert mode == "rb"

        def start() -> IO[bytes]:
            file = self.filesystem.open_input_file(str(self.key))
            if file.closed:  # on GCS this requests the content, and a failure shows in no other way
                raise OSError("The download did not start.")
            return file

        return self._tried("read", start)

    def read_bytes(self, size: int | None = None) -> bytes:
        """Returns the object's content, or only its first `size` bytes."""

        def read() -> bytes:
            with self._input_stream() as stream:
                return stream.read(size)

        return self._tried("read", read)

    def unlink(self) -> None:
        """Deletes the object. It tries once, and fails with an `OSError` as `Path.unlink` does."""
        self._attempt(self.filesystem.delete_file, str(self.key))

    def download(self, file: Path) -> None:
        def copy() -> None:
            with self._input_stream() as source, file.open("wb") as target:
                shutil.copyfileobj(source, target, 16 << 20)

        self._tried("read", copy)

    def upload(self, file: Path) -> None:
        """The object appears whole or not at all.

        Arrow's stream stores what it has however it is closed, so it gets everything in one call, in a thread
        that no Ctrl-C reaches. Only `close` reports a failure, and `pyarrow.fs.copy_files` does not call it.
        """

        def send(content: pa.Buffer) -> None:
            try:
                with self.filesystem.open_output_stream(str(self.key), compression=None) as stream:
                    stream.write(content)
            except FileNotFoundError as error:  # the bucket
                raise OSError(str(error)) from None

        with pa.memory_map(str(file)) as mapped, ThreadPoolExecutor(1) as thread:
            content = mapped.read_buffer()
            self._tried("write", lambda: thread.submit(send, content).result())

    def _input_stream(self) -> pa.NativeFile:
        return self.filesystem.open_input_stream(str(self.key), compression=None)

    def _tried[Result](self, action: str, function: Callable[..., Result], *arguments: object) -> Result:
        """Calls `function`, with retries. Any failure but a missing object ends as a `BucketError`."""
        pauses = iter(_RETRY_PAUSES)
        while True:
            try:
                return self._attempt(function, *arguments)
            except FileNotFoundError:
                raise
            except OSError as error:
                pause = next(pauses, None)
                if pause is None or _hurry.wait(pause):
                    raise BucketError(f"Cannot {action} {self}. {self._advice()} {error}") from error

    def _advice(self) -> str:
        """Says what to check when the bucket fails."""
        advice = "Check the bucket's name and your credentials."
        profile = _role_profile() if self.scheme == "s3" else None
        if profile is None:
            return advice
        return (
            f'{advice} The AWS profile "{profile}" has a role_arn, which Arrow may ignore. Set AWS_PROFILE '
            f'to a new profile with "credential_process = aws configure export-credentials --profile '
            f'{profile}".'
        )

    def _attempt[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        """Calls `function` once, and raises any failure of the bucket as an `OSError`."""
        try:
            if self.scheme == "gs":
                _with_timeout(self._probe, _PROBE_TIMEOUT)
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


def _with_timeout(function: Callable[[], None], seconds: float) -> None:
    """Calls `function` in a daemon thread, since the process would wait for an executor's at exit."""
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


def _proxy_for(endpoint: str) -> str | None:
    """Finds the proxy that the environment names for an endpoint. Arrow's S3 client does not look."""
    scheme, _, address = _with_scheme(endpoint, "https").partition("://")
    host = address.partition("/")[0]
    proxy = urllib.request.getproxies().get(scheme)
    if not proxy or urllib.request.proxy_bypass(host):
        return None
    return _with_scheme(proxy, "http")


def _with_scheme(address: str, default: str) -> str:
    return address if "://" in address else f"{default}://{address}"


def _role_profile() -> str | None:
    """Returns the name of the AWS profile in use, if it assumes a role in a way that Arrow may ignore."""
    if os.environ.get("AWS_ACCESS_KEY_ID"):  # keys in the environment go before any profile
        return None
    name = os.environ.get("AWS_PROFILE") or "default"
    files = [
        os.environ.get("AWS_CONFIG_FILE") or "~/.aws/config",
        os.environ.get("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials",
    ]
    profiles = configparser.RawConfigParser(strict=False)
    with contextlib.suppress(configparser.Error, UnicodeError, RuntimeError):  # the last: no home folder
        profiles.read([Path(file).expanduser() for file in files], encoding="utf-8")
    for section in (f"profile {name}", name):
        is_web_identity = profiles.has_option(section, "web_identity_token_file")  # Arrow supports these
        if profiles.has_option(section, "role_arn") and not is_web_identity:
            return name
    return None


@contextlib.contextmanager
def hurrying() -> Iterator[None]:
    """While a sweep is being stopped, no thread tries anything twice."""
    _hurry.set()
    try:
        yield
    finally:
        _hurry.clear()


class Outage:
    """Lets a sweep that is under way go on while its bucket fails, but not for ever."""

    def __init__(self) -> None:
        self._since: float | None = None

    @contextlib.contextmanager
    def tolerated(self) -> Iterator[None]:
        try:
            yield
            self._since = None
        except BucketError as error:
            if self._since is None and not _hurry.is_set():
                _log.warning(
                    "%s\nsweep goes on, and keeps trying for %d minutes.", error, _LONGEST_OUTAGE // 60
                )
            self._since = self._since or time.monotonic()
            if time.monotonic() - self._since >= _LONGEST_OUTAGE:
                raise

    def outlast[Result](self, function: Callable[[], Result]) -> Result:
        while True:
            with self.tolerated():
                return function()
            time.sleep(_OUTAGE_PAUSE)
