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
    """Holds parts of runs in the user's state folder until the output folder has taken them.

    Every part for a bucket passes through it. One for a local folder does only if it cannot be written there.
    """

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._destination = folder.runs

    @functools.cached_property
    def _path(self) -> Path:
        """Where this output folder's parts wait.

        A local folder is known by its oldest grid, so that its runs find it after a move to a larger disk.
        """
        is_local = isinstance(self._folder.path, Path)
        key = self._folder.oldest_grid_part() if is_local else str(self._folder.path)
        return platformdirs.user_state_path("jaxsweep") / "unsent" / digest(key)

    @property
    def _waiting(self) -> PartStore:
        return self._destination.with_path(self._path)

    def check_usable(self) -> None:
        """Raises a `SweepError` unless the place where parts go first can be written."""
        if isinstance(self._destination.path, Path):
            check_writable(self._destination.path)
            return
        try:
            check_writable(self._path)
        except SweepError as error:
            raise SweepError(
                f"Cannot write in {self._path}, where finished runs wait for their upload. Set "
                "XDG_STATE_HOME to a folder that can be written."
            ) from error

    def add(self, runs: pa.Table, origin: Origin, min_timestamp: int = 0) -> None:
        """Writes a part on this machine: in the output folder if it can, and else in the spool."""
        if isinstance(self._destination.path, Remote):
            self._waiting.add(runs, origin, min_timestamp)
            return
        try:
            self._destination.add(runs, origin, min_timestamp)
        except SweepError as error:
            try:
                self._waiting.add(runs, origin, min_timestamp)
            except SweepError:
                raise error from None

    def send(self) -> None:
        """Moves the waiting parts to the output folder, including any that an earlier command left."""
        files: list[Location] = []
        with contextlib.suppress(PermissionError):  # a user without a home has left nothing there
            files = self._waiting.paths()
        for file in files:
            assert isinstance(file, Path)
            try:
                with contextlib.suppress(FileNotFoundError):  # another shard on this machine has sent it
                    _copy(file, self._destination.path / file.name)
                    file.unlink()
            except SweepError as error:
                raise type(error)(
                    f"{error}\nFinished runs wait in {self._path}, and any `sweep run` on this machine "
                    "into the same folder takes them in."
                ) from error


def _copy(file: Path, target: Location) -> None:
    if isinstance(target, Remote):
        target.upload(file)
        return
    content = file.read_bytes()
    with replacing(target) as stream:
        stream.write(content)
