"""Arguments and options that several commands share."""

from pathlib import Path

import click


def require_equals_sign(ctx: click.Context, param: click.Parameter, overrides: tuple[str, ...]) -> tuple[str, ...]:
    for override in overrides:
        if "=" not in override:
            raise click.BadParameter(f"{override!r} has no value. Write FIELD=VALUE, as in params.lr=0.1.")
    return overrides


path_argument = click.argument("path", type=click.Path(path_type=Path))

set_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="FIELD=VALUE",
    callback=require_equals_sign,
    help="Change a field below the Run's spec, as in --set params.lr=0.1. May be repeated.",
)

continue_option = click.option(
    "--continue",
    "continues",
    is_flag=True,
    help="Go on in the run's newest experiment with changed code or params, also if it has finished.",
)

any_owner_option = click.option("--any-owner", is_flag=True, help="Also if somebody else has submitted the run.")

extends_option = click.option(
    "--extends",
    metavar="FILE",
    envvar="TORCHGANG_EXTENDS",
    show_envvar=True,
    help="A Run whose spec has your team's defaults.",
)
