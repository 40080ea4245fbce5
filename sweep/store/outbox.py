"""Parts on their way to the output folder. They wait on this machine, so a failed delivery loses nothing."""

import contextlib
from pathlib import Path

import platformdirs
import pyarrow as pa

from sweep.buckets import Remote
from sweep.errors import SweepError
from sweep.identity import digest
from sweep.locations import Location, check_writable, replacing
from sweep.store.folder import Folder
from sweep.store.manifest import Origin


class Outbox:
    """For a bucket every part waits. For a local folder only those do that it has no room for."""

    def __init__(self, folder: Folder) -> None:
        self._path = platformdirs.user_state_path("jaxsweep") / "unsent" / digest(str(folder.path.resolve()))
        self._parts = folder.runs
        self._waiting = self._parts.like(self._path)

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
