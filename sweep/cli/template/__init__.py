"""The commented grid that `sweep init` writes."""

from sweep.cli.template.writing import write_template

__all__ = ["write_template"]
