"""The commented grid that `sweep init` writes."""

from sweep.cli.template.writing import write_starter

__all__ = ["write_starter"]
