"""The output folder.

Its record is a set of immutable Parquet files, called parts. The runs table, the curves table and the
manifest are rebuilt from those.
"""

from sweep.store.checkpoints import Checkpoints
from sweep.store.folder import Folder
from sweep.store.manifest import Origin, origin_here
from sweep.store.publishing import publish
from sweep.store.spool import UploadSpool
from sweep.store.stored_grid import StoredGrid
from sweep.store.tables import curves_table, runs_table, stored_ids, to_frame
from sweep.store.writer import Writer

__all__ = [
    "Checkpoints",
    "Folder",
    "Origin",
    "StoredGrid",
    "UploadSpool",
    "Writer",
    "curves_table",
    "origin_here",
    "publish",
    "runs_table",
    "stored_ids",
    "to_frame",
]
