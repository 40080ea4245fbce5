"""functions/: the source of every version of the user's functions that ran in a folder."""

import re

from sweep._util.locations import replacing
from sweep.settings.identity import digest
from sweep.store.folder import Folder

FUNCTIONS = "functions"

_MOST_NAME_CHARACTERS = 50  # some take four bytes, and a file's name has 255


def publish_functions(folder: Folder) -> None:
    """Writes the files that are missing. Each is named by a hash of its text, and so never changes."""
    texts: dict[str, str] = {}
    for recorded, sources in folder.sources():
        for name, source in sources.items():
            stem = re.sub(r"[^\w.]", "_", name.replace(":", "."))[-_MOST_NAME_CHARACTERS:].lstrip(".")
            header = f"# This version first ran here on {recorded:%Y-%m-%d at %H:%M:%S} UTC.\n\n"
            texts.setdefault(f"{stem}-{digest(source)[:8]}.py", header + source.rstrip("\n") + "\n")
    if not texts:
        return
    existing = {path.name for path in (folder.path / FUNCTIONS).glob("*.py")}
    for file_name in texts.keys() - existing:
        with replacing(folder.path / FUNCTIONS / file_name) as file:
            file.write(texts[file_name].encode(errors="replace"))
