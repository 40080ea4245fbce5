"""Parts on their way to the output folder. They wait on this machine, so a failed delivery loses nothing."""

import contextlib
import functools
from pathlib import Path

import platformdirs
import pyarrow as pa

from sweep._util.buckets import Remote
from sweep._util.locations import Location, check_writable, replacing
from sweep.errors import SweepError
from sweep.settings.identity import digest
from sweep.store.folder import Folder
from sweep.store.manifest import Origin
from sweep.store.parts import PartStore


class UploadSpool:
    """For a bucket every part waits. For a local folder only those do that it has no room for."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._parts = folder, folder.runs

    @functools.cached_property
    def _path(self) -> Path:
        """A local folder goes by its first record, so its runs find it after a move to a larger disk."""
        key = self._folder.first_record if isinstance(self._folder.path, Path) else str(self._folder.path)
        return platformdirs.user_state_path("jaxsweep") / "unsent" / digest(key)

    @property
    def _waiting(self) -> PartStore:
        return self._parts.like(self._path)

    def check_usable(self) -> None:
        if isinstance(self._parts.path, Path):
            return check_writable(self._parts.path)
        try:
            check_writable(self._path)
        except SweepError as error:
            raise SweepError(
                f"Cannot write in {self._path}, where finished runs wait for their upload. Set "
                "XDG_STATE_HOME to a folder that can be written."
            ) from error

    def add(self, runs: pa.Table, origin: Origin) -> None:
        if isinstance(self._parts.path, Remote):
            self._waiting.add(runs, origin)
            return
        try:
            self._parts.add(runs, origin)
        except SweepError as error:
            try:
                self._waiting.add(runs, origin)
            except SweepError:
                raise error from None

    def send(self) -> None:
        """Also what an earlier command left. Other shards on this machine may be sending the same."""
        files: list[Location] = []
        with contextlib.suppress(PermissionError):  # a user without a home has left nothing there
            files = self._waiting.names()
        for file in files:
            assert isinstance(file, Path)
            try:
                with contextlib.suppress(FileNotFoundError):
                    _deliver(file, self._parts.path / file.name)
                    file.unlink()
            except SweepError as error:
                raise type(error)(
                    f"{error}\nFinished runs wait in {self._path}, and any `sweep run` on this machine "
                    "into the same folder takes them in."
                ) from error


def _deliver(file: Path, target: Location) -> None:
    if isinstance(target, Remote):
        return target.upload(file)
    content = file.read_bytes()
    with replacing(target) as stream:
        stream.write(content)
