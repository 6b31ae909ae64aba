"""What the commands' output has in common."""

import os

import click

output_option = click.option(
    "-o", "--output", type=click.Choice(["text", "json"]), default="text", show_default=True, help="The output's form."
)


def paint(text: str, colour: str) -> str:
    """click.echo drops the colour again where the output is no terminal."""
    return text if os.environ.get("NO_COLOR") else click.style(text, fg=colour)
