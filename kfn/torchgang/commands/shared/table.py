"""The tables of `status` and `compare`."""

import itertools
import textwrap
from collections.abc import Iterable, Mapping, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

_COLOURS = {"Running": "green", "Succeeded": "green", "Failed": "red"}


def coloured_state(state: str) -> Text:
    return Text(state, style=_COLOURS.get(state, "yellow"))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    table = Table(box=None, pad_edge=False)
    for name in header:
        table.add_column(_plain(name))
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else _plain(cell) for cell in row))
    # Wide, so that no name is cut short.
    Console(width=100_000, highlight=False).print(table)


def print_within(width: int, columns: Sequence[str], rows: Sequence[Mapping[str, str | Text]], *, least: int) -> None:
    """The columns that do not fit, from the last to the first `least`, go on lines of their own below each row."""
    cells = [{name: cell if isinstance(cell, Text) else _plain(cell) for name, cell in row.items()} for row in rows]
    widths = {name: max(len(name), *(row[name].cell_len for row in cells if name in row)) + 2 for name in columns}
    fitting = sum(total <= width + 2 for total in itertools.accumulate(widths.values()))
    shown, below = columns[: max(fitting, least)], columns[max(fitting, least) :]
    console = Console(width=100_000, highlight=False)

    def print_line(row: Mapping[str, Text]) -> None:
        line = Text().join(
            Text.assemble(cell := row.get(name, Text("-")), " " * (widths[name] - cell.cell_len)) for name in shown
        )
        line.rstrip()
        console.print(line)

    print_line({name: Text(name, style="bold") for name in shown})
    for row in cells:
        print_line(row)
        # No-break spaces keep a name with its value.
        notes = (f"{name.lower()}:\xa0{row[name].plain}" for name in below if row.get(name, Text("-")).plain != "-")
        for line in textwrap.wrap("  ".join(notes), width - 2, break_on_hyphens=False):
            console.print(Text("  " + line.replace("\xa0", " "), style="dim"))


def _plain(cell: str) -> Text:
    """A user's names and values are neither markup nor a terminal's commands."""
    return Text("".join(char if char.isprintable() else "?" for char in cell))
