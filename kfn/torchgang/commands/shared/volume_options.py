"""What `cp`, `ls` and `rm` share: paths such as data:images, and whose volumes those are."""

import functools
import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import click

from torchgang import package
from torchgang.cluster.actions.helper_pod import ROOTS, NoVolume, RunVolume, create_what_it_needs, located, volume_of
from torchgang.cluster.actions.submit import in_own_namespace, revisions_in
from torchgang.cluster.model.revisions import all_revisions, named
from torchgang.commands.shared.cluster_options import image_option, is_run_file, say
from torchgang.errors import InputError, suggest
from torchgang.kube import manifests
from torchgang.programs.kubectl import Kubectl, reference

_HOW_TO_WRITE = "Write data:PATH or output:PATH."


class VolumePath(NamedTuple):
    role: str
    path: str  # "" for the volume's top

    def __str__(self) -> str:
        return f"{self.role}:{self.path}"


def on_volume(word: str) -> VolumePath | None:
    """None for a path of this machine. Windows' drives have one letter."""
    if not (found := re.fullmatch(r"([\w-]{2,}):(.*)", word, re.DOTALL)):
        return None
    if found[1] not in ROOTS:
        raise click.UsageError(f"there is no volume {found[1]}. {suggest(found[1], ROOTS)} For a file, write ./{word}.")
    if ".." in found[2].split("/"):
        raise click.UsageError(f"{word} has a `..`. Spell out the path from the volume's top.")
    return VolumePath(found[1], posixpath.normpath(f"/{found[2].lstrip('/')}")[1:])


def on_one_volume(words: Sequence[str]) -> list[VolumePath]:
    paths = []
    for word in words:
        if (path := on_volume(f"{word}:" if word in ROOTS else word)) is None:
            raise click.UsageError(f"{word} names no volume. {_HOW_TO_WRITE}")
        paths.append(path)
    if len({path.role for path in paths}) > 1:
        raise click.UsageError("these paths are on both volumes. Take one volume at a time.")
    return paths


@dataclass(frozen=True)
class VolumeChoice:
    run: str | None
    platform: str | None
    pvc: str | None
    image: str | None

    def find(self, kubectl: Kubectl, place: VolumePath, *, may_create: bool = False) -> tuple[Kubectl, RunVolume]:
        if objects := self._rendered():
            kubectl, revision = in_own_namespace(kubectl, objects), revisions_in(objects)[0]
            volume = volume_of(revision, place.role, self.pvc)
            for manifest in create_what_it_needs(kubectl, volume, objects) if may_create else ():
                say(f"{reference(manifest)} created")
            return kubectl, _lasting(located(kubectl, volume, revision))
        revisions, usual = all_revisions(kubectl), volume_of(None, place.role, self.pvc)
        if self.run:
            revisions = named(kubectl, revisions, self.run)
        elif own := [each for each in revisions if (place.role, each.run) == ("output", place.path.split("/")[0])]:
            revisions = own
        else:
            # Its image is on a node already, and its user can write there.
            revisions = [each for each in revisions if volume_of(each, place.role, self.pvc).source == usual.source]
        newest = revisions[-1] if revisions else None
        try:
            return kubectl, _lasting(located(kubectl, volume_of(newest, place.role, self.pvc), newest))
        except NoVolume as error:
            creating = " To create it as a run would, add --platform PLATFORM or --run FILE." * may_create
            raise InputError(f"{error}{creating}") from None

    def _rendered(self) -> list[manifests.Manifest]:
        is_path = self.run and (is_run_file(self.run) or "/" in self.run)
        if not is_path and not self.platform:
            return []
        # Imported only now: that takes longer than these commands take to start.
        from torchgang.render import render_document, render_request
        from torchgang.render.request import Request
        from torchgang.run.document import Document

        if self.run:
            return render_request(
                Path(self.run), Request([f"platform={self.platform}"] * bool(self.platform), finished={})
            )
        run = {"apiVersion": manifests.API_VERSION, "kind": "Run", "metadata": {"name": "files"}}
        return render_document(Document("--platform", run | {"spec": {"platform": self.platform}}), [], Path())


def _lasting(volume: RunVolume) -> RunVolume:
    if volume.volume.keys() & {"emptyDir", "ephemeral"}:
        raise InputError(f"this run's {volume.role} volume goes with each pod. Name a PVC with --claim.")
    return volume


platform_type = click.Choice(package.platforms(), case_sensitive=False)


def with_volume(function: Callable[..., None]) -> Callable[..., None]:
    """Gives the command a `volumes` argument."""

    @click.option("--run", metavar="NAME|FILE", help="The run whose volumes these are, if they are not the default.")
    @click.option("--claim", "pvc", help="Another PVC in place of the volume.")
    @image_option
    @functools.wraps(function)
    def command(
        run: str | None, pvc: str | None, image: str | None, platform: str | None = None, **arguments: Any
    ) -> None:
        function(volumes=VolumeChoice(run, platform, pvc, image), **arguments)

    return command
