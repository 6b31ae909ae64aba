"""The `torchgang` program. A command's module is imported only when it is needed, which keeps start-up short."""

import sys
from importlib import import_module

import click

from .errors import FindingsError, InputError, suggest
from .start_up import shorten_start_up

TASKS = {
    "Set up": ("doctor",),
    "Train": ("run", "submit", "local"),
    "Watch": ("status", "logs", "wait", "why", "shell", "compare", "tensorboard"),
    "Move files": ("results", "cp", "ls", "rm"),
    "Stop and tidy": ("stop", "delete"),
    "Write manifests": ("init", "render", "check", "push", "path"),
}
COMMANDS = tuple(name for names in TASKS.values() for name in names)


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"torchgang.commands.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}. {suggest(args[0], COMMANDS)}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for task, names in TASKS.items():
            commands = ((name, self.get_command(ctx, name)) for name in names)
            with formatter.section(task):
                formatter.write_dl(
                    [(name.ljust(width), each.get_short_help_str(62)) for name, each in commands if each]
                )


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="torchgang", message="%(package)s %(version)s")
def torchgang() -> None:
    """Distributed PyTorch training on any Kubernetes cluster."""


def main() -> None:
    shorten_start_up()
    try:
        torchgang()
    except InputError as error:
        click.echo(error if isinstance(error, FindingsError) else f"error: {error}", err=True)
        sys.exit(1)
