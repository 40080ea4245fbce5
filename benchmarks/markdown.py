"""Prints results as Markdown tables, a row at a time."""

from collections.abc import Collection

TIMES = "\N{MULTIPLICATION SIGN}"


def print_header(title: str, *columns: str, text_columns: Collection[str] = ()) -> None:
    """Starts a table. The first column and the `text_columns` are aligned left, and the others right."""
    print(f"\n{title}\n")
    print_row(*columns)
    alignments = ["---" if column in text_columns else "--:" for column in columns[1:]]
    print(f"|---|{'|'.join(alignments)}|", flush=True)


def print_row(*values: str) -> None:
    print(f"| {' | '.join(values)} |", flush=True)


def format_step_time(run_steps_per_second: float) -> str:
    """Formats a speed as nanoseconds per run-step, with at least three digits."""
    nanoseconds = 1e9 / run_steps_per_second
    return f"{nanoseconds:,.0f}" if nanoseconds >= 100 else f"{nanoseconds:.3g}"


def format_gigabytes(n_bytes: int) -> str:
    return f"{n_bytes / 1e9:.1f} GB"
