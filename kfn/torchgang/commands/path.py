import click

from torchgang import package
from torchgang.errors import suggest


@click.command("path", short_help="Say where the manifests and the Helm chart are installed.")
@click.argument("part", default="")
def command(part: str) -> None:
    """Print where PART of the package is installed, such as overlays/gke or helm/chart."""
    path = package.ROOT / part
    if not path.exists():
        directories = [
            *package.ROOT.glob("overlays/*"),
            *package.ROOT.glob("components/*"),
            *package.ROOT.glob("helm/*"),
        ]
        known = sorted(directory.relative_to(package.ROOT).as_posix() for directory in directories)
        raise click.BadParameter(f"the package has no {part}. {suggest(part, known)}", param_hint="PART")
    click.echo(path)
