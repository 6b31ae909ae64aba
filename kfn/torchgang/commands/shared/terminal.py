"""What the commands' output has in common."""

import contextlib
import os
from collections.abc import Callable, Iterator

import click

output_option = click.option(
    "-o", "--output", type=click.Choice(["text", "json"]), default="text", show_default=True, help="The output's form."
)


def printable(name: str) -> str:
    """A file's name can hold what a terminal would obey."""
    return name if name.isprintable() else ascii(name)


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function of the bytes that are done, and of all."""
    # Imported only now, which keeps the other commands' start short.
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    amounts = progress.DownloadColumn(binary_units=True), progress.TransferSpeedColumn(), progress.TimeRemainingColumn()
    columns = progress.TextColumn("{task.description}", markup=False), progress.BarColumn(), *amounts
    with progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(printable(label), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def paint(text: str, colour: str) -> str:
    """click.echo drops the colour again where the output is no terminal."""
    return text if os.environ.get("NO_COLOR") else click.style(text, fg=colour)
