"""Formats settings as commented TOML."""

import json
import textwrap
from collections.abc import Mapping
from typing import Any

from sweep.settings.declared import GRID_KEYS
from sweep.settings.values import Settings

_COMMENT_WIDTH = 100
_NAME_WIDTH = 19


def format_section(heading: str, settings: Settings, comments: Mapping[str, str]) -> str:
    """Returns a heading and a line for each setting, with its comment if it has one."""
    lines = [heading]
    for key, value in settings.items():
        line = format_setting(key, value)
        if key in comments:
            line += f"  # {comments[key]}"
        lines.append(line)
    return "\n".join(lines)


def format_setting(key: str, value: Any) -> str:
    """Returns `key = value`.

    Settings' values are spelt alike in JSON and TOML, except that TOML forbids a bare DEL.
    """
    return f"{key} = {json.dumps(value, ensure_ascii=False)}".replace("\x7f", r"\u007f")


def settings_reference() -> str:
    """Returns a comment that lists every setting with its help."""
    lines = []
    for name, setting in GRID_KEYS.items():
        text = setting.help
        if setting.applies:
            text += f" Applies to {setting.applies}."
        first_indent = f"# {name:<{_NAME_WIDTH}}"
        later_indent = "# " + " " * _NAME_WIDTH
        lines += textwrap.wrap(
            text.replace("`", ""), _COMMENT_WIDTH, initial_indent=first_indent, subsequent_indent=later_indent
        )
    return "\n".join(lines) + "\n"
