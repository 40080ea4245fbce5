"""The `sweep` command."""

from sweep.cli.commands import app

__all__ = ["app"]
