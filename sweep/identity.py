"""Cell ids. A run's id is its cell's id, a dash and its seed."""

import hashlib
import json

from sweep.settings.declared import SETTINGS
from sweep.settings.values import Settings

# Raise this with any fix that changes what a run computes: runs then retrain, and the old rows stay.
REVISION = 1


def cell_id(settings: Settings) -> str:
    """A hash of resolved settings. Those that are off stay out, so that adding a setting changes no id."""
    active = {name: value for name, value in settings.items() if value != SETTINGS[name].off}
    return hashlib.sha256(json.dumps([REVISION, active], sort_keys=True).encode()).hexdigest()[:16]
