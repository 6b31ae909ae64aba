"""The tables of `status` and `compare`."""

import itertools
import textwrap
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

_ANY_WIDTH = 100_000  # so that no name is cut short
_COLOURS = {"Running": "green", "Succeeded": "green", "Failed": "red"}


def coloured_state(state: str) -> Text:
    return Text(state, style=_COLOURS.get(state, "yellow"))


def print_table(
    columns: Sequence[str], rows: Sequence[Sequence[str | Text]], *, width: int = _ANY_WIDTH, least: int = 0
) -> None:
    """The columns that do not fit, from the last to the first `least`, go on lines of their own below each row."""
    names = list(map(_plain, columns))
    cells = [[cell if isinstance(cell, Text) else _plain(cell) for cell in row] for row in rows]
    widths = [max(cell.cell_len for cell in column) + 2 for column in zip(names, *cells, strict=True)]
    shown = max(least, sum(total <= width + 2 for total in itertools.accumulate(widths)))
    console = Console(width=_ANY_WIDTH, highlight=False)

    def print_line(row: Sequence[Text], style: str = "") -> None:
        padded = (cell + " " * (room - cell.cell_len) for cell, room in zip(row, widths[:shown], strict=False))
        (line := Text().join(padded)).rstrip()
        console.print(line, style=style)

    print_line(names, "bold")
    for row in cells:
        print_line(row)
        # No-break spaces keep a name with its value.
        below = zip(names[shown:], row[shown:], strict=True)
        notes = (f"{name.plain.lower()}:\xa0{cell.plain}" for name, cell in below if cell.plain != "-")
        for line in textwrap.wrap("  ".join(notes), width - 2, break_on_hyphens=False):
            console.print(Text("  " + line.replace("\xa0", " "), style="dim"))


def _plain(cell: str) -> Text:
    """A user's names and values are neither markup nor a terminal's commands."""
    return Text("".join(char if char.isprintable() else "?" for char in cell))
