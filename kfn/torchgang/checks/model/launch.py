"""How a pod starts its ranks: by torchrun, accelerate or mpirun, or from variables that the script reads itself."""

import contextlib
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal

import yaml

from torchgang.kube.objects import integer, text_map

from .shell import ShellCommand
from .unknown import UNKNOWN, is_known

_TORCHRUN_SWITCHES = {"standalone", "m", "module", "no_python", "run_path", "use_env", "virtual_local_rank"}
_ACCELERATE_SWITCHES = re.compile(r"m|module|cpu|tpu|multi_gpu|use_\w+|same_network|no_python|debug|quiet|q|enable_\w+")
_MPI_SWITCHES = re.compile(r"allow_run_as_root|oversubscribe|\w+_output|display_\w+|report_\w+|verbose|[vql]|nolocal")
_MPI_PAIRS = {"mca", "gmca", "prtemca", "genv", "env"}
# These may name a launcher without starting it.
_MENTIONS = {"echo", "printf", "which", "command", "type", "pip", "pip3", "grep", "pgrep", "pkill", "ls", "cat", "ln"}
_RANK_NAMES = ("RANK", "NODE_RANK")


@dataclass(frozen=True, kw_only=True)
class Launch:
    """None is a setting that is not given. One that is given may still be unknown."""

    tool: Literal["torchrun", "accelerate", "mpirun", "variables"]
    nodes: str | None = None
    processes: str | None = None  # in each pod
    world_size: str | None = None
    rank: str | None = None
    host: str | None = None
    backend: str = "static"
    standalone: bool = False
    options: dict[str, str] = field(default_factory=dict)
    is_open: bool = False  # a setting that is not given here may come from somewhere unread
    command: ShellCommand | None = None

    @property
    def node_range(self) -> tuple[int, int] | None:
        least, _, most = (self.nodes or "").partition(":")
        bounds = integer(least), integer(most or least)
        return None if bounds[0] is None or bounds[1] is None else (bounds[0], bounds[1])

    @property
    def is_elastic(self) -> bool:
        return self.backend != "static" and len(set(self.node_range or ())) > 1


def find_launch(
    commands: list[ShellCommand], env: dict[str, str], read_file: Callable[[str], str | None]
) -> Launch | None:
    launches = [launch for command in commands if (launch := _read(command, read_file))]
    if launches:
        # Beside a step on one node, such as preparing the data, the one that names other nodes is meant.
        launches = [launch for launch in launches if launch.host and not launch.standalone] or launches
        last = launches[-1]
        ambiguous = len(launches) > 1 and not all(each.command and each.command.certain for each in launches)
        return Launch(tool=last.tool, is_open=True, command=last.command) if ambiguous else last
    script = next((command for command in reversed(commands) if runs_python(command)), None)
    env = script.env if script else commands[-1].env if commands else env
    if "PET_NNODES" in env and not script:
        return _torchrun({}, env, True, None)
    if "MASTER_ADDR" in env and env.keys() & {"WORLD_SIZE", "NNODES", *_RANK_NAMES}:
        # Lightning and its like take NODE_RANK, and then WORLD_SIZE counts nodes or is unused.
        rank = env.get("RANK", env.get("NODE_RANK"))
        world_size = env.get("WORLD_SIZE")
        return Launch(
            tool="variables", host=env["MASTER_ADDR"], rank=rank, world_size=world_size, is_open=True, command=script
        )
    return None


def runs_python(command: ShellCommand) -> bool:
    return bool(re.fullmatch(r"python[\d.]*", command.program)) and "pip" not in command.words[:3]


def _read(command: ShellCommand, read_file: Callable[[str], str | None]) -> Launch | None:
    words = command.words
    if command.program in _MENTIONS:
        return None
    env = dict(command.env)
    for at, word in enumerate(words[:24]):
        name, rest = PurePosixPath(word).name, words[at + 1 :]
        if not rest or rest[0] in ("--help", "-h", "--version", "-V"):
            break
        if name in ("torchrun", "torch.distributed.run", "torch.distributed.launch"):
            options, is_open = _options(rest, _TORCHRUN_SWITCHES.__contains__)
            return _torchrun(options, env, is_open or command.env_is_open, command)
        if (name, rest[0]) == ("accelerate", "launch") or name in ("accelerate-launch", "accelerate.commands.launch"):
            return _accelerate(rest[name == "accelerate" :], command, read_file)
        if name in ("mpirun", "mpiexec", "horovodrun"):
            options, is_open = _options(rest, _MPI_SWITCHES.fullmatch, _MPI_PAIRS)
            size = next((options[key] for key in ("np", "n", "c", "num_proc") if key in options), None)
            each = options.get("npernode", options.get("N"))
            return Launch(
                tool="mpirun", world_size=size, processes=each, options=options, is_open=is_open, command=command
            )
        if found := re.fullmatch(r"(\w+)=(.*)", word):
            env[found[1]] = found[2]
    return None


def _options(
    words: list[str], is_switch: Callable[[str], object], pairs: Collection[str] = ()
) -> tuple[dict[str, str], bool]:
    """Those before the script, and whether a word among them is unknown and so may hold more."""
    options, is_open, rest = {}, False, iter(words)
    for word in rest:
        if not word.startswith("-"):
            if word.endswith(".py") or is_known(word):
                break
            is_open = True
            continue
        # Without a shell, "--nnodes 2" in one item is a single word, which the program would refuse.
        flag, has_value, value = word.lstrip("-").partition("=")
        flag, is_open = flag.replace("-", "_"), is_open or not is_known(flag) or " " in flag
        options[flag] = value if has_value else "1" if is_switch(flag) else next(rest, "")
        if flag in pairs:
            next(rest, None)
    return options, is_open


def _torchrun(flags: dict[str, str], env: dict[str, str], is_open: bool, command: ShellCommand | None) -> Launch:
    options = {name[4:].lower(): value for name, value in env.items() if name.startswith("PET_")}
    for flag, value in flags.items():
        # argparse takes any unambiguous beginning of a flag, and --nnode is common.
        meant = [full for full in ("nnodes", "nproc_per_node", "node_rank") if len(flag) > 2 and full.startswith(flag)]
        options[meant[0] if meant else flag] = value
    backend, endpoint = options.get("rdzv_backend", "static"), options.get("rdzv_endpoint")
    return Launch(
        tool="torchrun",
        nodes=options.get("nnodes"),
        processes=options.get("nproc_per_node"),
        rank=options.get("node_rank"),
        host=_host(endpoint) if endpoint else options.get("master_addr") if backend == "static" else None,
        backend=backend,
        standalone=options.get("standalone", "0") != "0",
        options=options,
        is_open=is_open,
        command=command,
    )


def _accelerate(words: list[str], command: ShellCommand, read_file: Callable[[str], str | None]) -> Launch:
    options, is_open = _options(words, _ACCELERATE_SWITCHES.fullmatch)
    if "config_file" in options:
        settings = {}
        # Real ones are a few lines long, and the loader recurses.
        with contextlib.suppress(yaml.YAMLError, ValueError, RecursionError):
            settings = text_map(yaml.safe_load((read_file(options["config_file"]) or "")[:8192]))
        options, is_open = {key: value for key, value in settings.items() if value} | options, is_open or not settings
    total, machines = (
        integer(options.get("num_processes")),
        integer(options.get("num_machines", None if is_open else 1)),
    )
    return Launch(
        tool="accelerate",
        nodes=options.get("num_machines"),
        processes=str(total // machines) if total and machines else UNKNOWN,
        world_size=options.get("num_processes"),
        rank=options.get("machine_rank"),
        host=options.get("main_process_ip"),
        backend=options.get("rdzv_backend", "static"),
        options=options,
        is_open=is_open,
        command=command,
    )


def _host(endpoint: str) -> str:
    return endpoint.partition("]")[0].lstrip("[") if endpoint.startswith("[") else endpoint.partition(":")[0]
