"""Refuses labels that differ only in letter case, and guesses whether they are meant to differ."""

import re

from sweep._util.text import label, listed
from sweep.data.tables.ambiguity import AmbiguousTable, Decision
from sweep.data.tables.labels import Labels
from sweep.data.tables.sheet import Sheet, is_number
from sweep.settings.values import format_value

_CASELESS_ANSWERS = ({"y", "n"}, {"t", "f"}, {"m", "f"})  # single letters whose case means nothing
_CODE = r"(.)\1*|((.)\3)+|[\d.,]+"  # one letter repeated, pairs of letters, or digits


def require_clear_case(sheet: Sheet, columns: dict[str, Labels]) -> None:
    """Refuses columns whose spellings were merged on a guess. They may be typos, or may carry meaning."""
    doubtful = {name: column.doubtful for name, column in columns.items() if column.doubtful}
    if not doubtful:
        return
    with_typos = [name for name in doubtful if _are_typos(columns[name])]
    guesses = []
    for name, variants in doubtful.items():
        guess = "one label" if name in with_typos else "different labels"
        guesses.append(f"{listed(map(label, variants[0]))} in {label(name)} are taken for {guess}")
    guesses_differ = 0 < len(with_typos) < len(doubtful)
    ignore_case = with_typos if guesses_differ else bool(with_typos)

    first_name = next(iter(doubtful))
    spellings = doubtful[first_name][0]
    fault = "are the same number" if is_number(spellings[0]) else "differ only in letter case"
    raise AmbiguousTable(
        f"{sheet.name}: in {format_value(first_name)}, {listed(map(format_value, spellings))} {fault}. "
        "Set ignore_case = true if they are one label, or ignore_case = false if they are not.",
        Decision("ignore_case", ignore_case, f"{'; '.join(guesses)}, so check it"),
    )


def _are_typos(column: Labels) -> bool:
    """Tells typos such as "yes" and "Yes" from codes such as "AA" and "Aa", or "AaBb" and "aabb"."""
    if set(column.keys) - {""} in _CASELESS_ANSWERS:
        return True
    return not any(re.fullmatch(_CODE, spellings[0].casefold()) for spellings in column.doubtful)
