"""The tables of `status` and `compare`."""

from collections.abc import Iterable, Sequence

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


def _plain(cell: str) -> Text:
    """A user's names and values are neither markup nor a terminal's commands."""
    return Text("".join(char if char.isprintable() else "?" for char in cell))
