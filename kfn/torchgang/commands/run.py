import functools
import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from torchgang.cluster.actions.submit import earlier_experiments, finished_on_volume
from torchgang.cluster.model.surroundings import CLOUDS, platform_of, readable
from torchgang.commands.init import name_after
from torchgang.commands.local import (
    DIRECTORY,
    drill_option,
    earlier_here,
    finished_here,
    run_here,
    seed_option,
    starter,
    verify_option,
)
from torchgang.commands.shared.cluster_options import say, with_kubectl
from torchgang.commands.shared.options import any_owner_option, continue_option, extends_option, set_option
from torchgang.commands.shared.terminal import printable
from torchgang.commands.shared.volume_options import platform_type
from torchgang.commands.submit import submit_objects
from torchgang.errors import Finding, FindingsError, InputError
from torchgang.kube import manifests
from torchgang.kube.objects import dig
from torchgang.local.volumes import LocalStorage
from torchgang.programs.kubectl import Kubectl
from torchgang.render import render_document
from torchgang.render.request import Request
from torchgang.render.sendable import render_sendable
from torchgang.render.steps.code.entrypoint import SHELL_SUFFIXES
from torchgang.run.document import Document, as_yaml
from torchgang.run.extends import inherit
from torchgang.run.overrides import apply_override, value_of

# By the field that each sets. A fault is then reported under the flag.
_FLAGS = {
    "metadata.name": "--name",
    "spec.extends": "--extends",
    "spec.nodes": "--nodes",
    "spec.gpu.count": "--gpus",
    "spec.gpu.type": "--gpu-type",
    "spec.kueue.queue": "--queue",
    "spec.image": "--image",
    "spec.launcher.holdSeconds": "--hold",
    "spec.code.entrypoint": "SCRIPT",
    "spec.code.module": "SCRIPT",
}
_WHERE_IT_RUNS = ("--local", "--platform", "--nodes", "--gpus", "--gpu-type", "--queue")


@click.command(
    "run",
    short_help="Train a script of this directory, with no file to write.",
    context_settings={"allow_interspersed_args": False},
)
@click.argument("script")
@click.argument("args", nargs=-1)
@click.option("-m", "--module", "is_module", is_flag=True, help="SCRIPT is a module, as for `python -m`.")
@click.option("--nodes", type=int, help="The number of pods. The default is 1, or that of --extends.")
@click.option("--gpus", type=int, help="GPUs on each node. The default is the platform's: 1, or 0 on local.")
@click.option("--gpu-type", help="A model that the platform knows, such as h100.")
@click.option("--platform", type=platform_type, help="The kind of cluster. The default is local.")
@click.option("--queue", help="A LocalQueue of Kueue.")
@click.option("--name", "run_name", help="The run's name. The default is this directory's.")
@click.option("--image", help="In place of the official PyTorch image.")
@click.option("--hold", type=int, metavar="SECONDS", help="If it fails, keep its pods this long for `torchgang shell`.")
@extends_option
@set_option
@continue_option
@any_owner_option
@click.option("-d", "--detach", is_flag=True, help="Return once it is submitted.")
@click.option("--local", is_flag=True, help="Run the pods as processes on this machine.")
@click.option("--data-dir", type=DIRECTORY, help="With --local: stands for the data PVC. The default is data.")
@click.option("--output-dir", type=DIRECTORY, help="With --local: stands for the output PVC. The default is output.")
@drill_option
@seed_option
@verify_option
@click.option("--print", "prints", is_flag=True, help="Only print the Run, as a file for this directory.")
@with_kubectl
def command(
    kubectl: Kubectl,
    script: str,
    args: tuple[str, ...],
    is_module: bool,
    nodes: int | None,
    gpus: int | None,
    gpu_type: str | None,
    platform: str | None,
    queue: str | None,
    run_name: str | None,
    image: str | None,
    hold: int | None,
    extends: str | None,
    overrides: tuple[str, ...],
    continues: bool,
    any_owner: bool,
    detach: bool,
    local: bool,
    data_dir: Path | None,
    output_dir: Path | None,
    drill: list[str],
    drill_seed: int,
    verify: bool,
    prints: bool,
) -> None:
    """Send this directory to the cluster, run SCRIPT under torchrun, follow its log, and exit as the run does.

    All that follows SCRIPT is the script's. A shell script runs once per pod, in place of torchrun. The requirements
    come from uv.lock, requirements.txt or pyproject.toml. The same command again resumes.
    """
    if not local and (data_dir or output_dir):
        raise click.UsageError("--data-dir and --output-dir are for a local run. Add --local.")
    if not local and (drill or verify):
        raise click.UsageError("--drill and --verify are for a local run. Add --local.")
    start = starter(drill, drill_seed, verify=verify, continues=continues)
    if local and detach:
        raise click.UsageError("a local run cannot be detached. Leave out --detach.")
    if prints and continues:
        raise click.UsageError("--continue is no part of the Run. Give it to `submit`, with the printed file.")
    if strays := [flag for flag in _WHERE_IT_RUNS if any(each.partition("=")[0] == flag for each in args)]:
        say(f"The script gets {' and '.join(strays)}. torchgang's own options go before {printable(script)}.")
    data_dir, output_dir = data_dir or Path("data").resolve(), output_dir or Path("output").resolve()
    spec = {
        "extends": extends or None,
        "platform": platform,
        "nodes": nodes,
        "gpu": _given({"count": gpus, "type": gpu_type}),
        "kueue": _given({"queue": queue}),
        "image": image,
        "launcher": _given({"holdSeconds": hold}),
        **_what_starts(script, is_module=is_module),
        "args": list(args) or None,
        "requirements": (found := _requirements_here()) and [found],
    }
    metadata = {"name": name_after(Path()) if run_name is None else run_name}
    run: dict[str, Any] = {
        "apiVersion": manifests.API_VERSION,
        "kind": "Run",
        "metadata": metadata,
        "spec": _given(spec),
    }
    document = Document("torchgang run", run)

    def render(request: Request) -> list[manifests.Manifest]:
        nonlocal document
        document = Document(document.file, deepcopy(run))
        return render_document(document, [], Path(), request)

    earlier = (
        functools.partial(earlier_here, output_dir) if local else functools.partial(earlier_experiments, kubectl, say)
    )
    finder = (
        functools.partial(finished_here, output_dir) if local else functools.partial(finished_on_volume, kubectl, say)
    )
    try:
        inherit(defaults := Document(document.file, deepcopy(run)), Path(), overrides)
        if not defaults.value["spec"].keys() & {"nodes", "groups"}:
            run["spec"] = _given(spec | {"nodes": 1})
        objects, large_code, _ = render_sendable(render, overrides, earlier if continues else None, say, finder)
    except FindingsError as error:
        raise FindingsError(map(_under_its_flag, error.findings)) from None
    if prints:
        click.echo(as_yaml(_as_written(run, overrides) or document.value).encode(), nl=False)
        return
    if found and document.value["spec"].get("requirements") == [found]:
        say(f"The requirements come from {found.split()[-1]}. `--set requirements=null` does without them.")
    if local:
        storage = LocalStorage(objects=objects, data_dir=data_dir, output_dir=output_dir, volume_dirs={})
        run_here(storage, large_code, start)
    else:
        if "platform" not in document.value["spec"]:
            _mind_the_platform(kubectl, has_gpus=bool(dig(document.value, "spec", "gpu", "count")))
        submit_objects(
            kubectl, objects, large_code, "torchgang run", follow=not detach, continues=continues, any_owner=any_owner
        )


def _as_written(run: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any] | None:
    """With its `extends`, unless that would bring back a field which --set has removed."""
    document = Document("--set", deepcopy(run))
    for override in overrides:
        apply_override(document, override)
    removes = any(value_of(each.partition("=")[2]) is None for each in overrides)
    return None if removes or document.findings else document.value


def _mind_the_platform(kubectl: Kubectl, *, has_gpus: bool) -> None:
    platform = platform_of(kubectl, readable(kubectl, "nodes"))
    if platform in CLOUDS:
        raise InputError(
            f"this cluster's platform is {platform}. Add --platform {platform}, and for its CPUs --gpus 0. "
            "`--platform local` trains in pods and volumes sized for a laptop."
        )
    if not has_gpus:
        hint = " `--platform onprem` would use this cluster's GPUs." * (platform == "onprem")
        say(f"No --platform is given, so this trains on the CPU, in pods and volumes sized for a laptop.{hint}")


def _given(fields: dict[str, Any]) -> dict[str, Any] | None:
    return {name: value for name, value in fields.items() if value is not None} or None


def _what_starts(script: str, *, is_module: bool) -> dict[str, Any]:
    if is_module:
        return {"code": {"dir": ".", "module": script}}
    path = _within_directory(script)
    if not (path.endswith(SHELL_SUFFIXES) and Path(path).is_file()):
        return {"code": {"dir": ".", "entrypoint": path}}
    return {"code": {"dir": "."}, "command": ["bash", path]}


def _within_directory(script: str) -> str:
    if script in ("python", "python3", "torchrun", "bash", "sh") and not Path(script).is_file():
        raise InputError(f"SCRIPT is a file of this directory, and not a command. Leave out {script}, and its options.")
    if script.lower().endswith(manifests.FILE_SUFFIXES):
        raise InputError(f"{script} is not a script. For a Run file, use `torchgang submit {script} --follow`.")
    path = Path(script).parent.resolve() / Path(script).name
    if not path.is_relative_to(Path.cwd().resolve()):
        raise InputError(f"{script} is outside this directory, which is what travels. Go to one that holds it.")
    return path.relative_to(Path.cwd().resolve()).as_posix()


def _requirements_here() -> str | None:
    if Path("uv.lock").is_file():
        return "uv.lock"
    if Path("requirements.txt").is_file():
        return "-r requirements.txt"
    # Many hold only the settings of tools.
    described = Path("pyproject.toml")
    if described.is_file() and re.search(rb"(?m)^\W*\[(project|tool\.poetry\.dependencies)\]", described.read_bytes()):
        return "pyproject.toml"
    return None


def _under_its_flag(finding: Finding) -> Finding:
    if finding.file == "--set" or finding.line:  # which is in a file that it extends
        return finding
    fix = finding.fix.replace("Write code.module: ", "Write -m ")
    if field := re.search(r"code\.(ex|in)clude", fix):
        fix += f" Here that is --set '{field[0]}=[PATH]'."
    return replace(finding, file=None, field=_FLAGS.get(finding.field or "", finding.field), fix=fix)
