"""Reads the command lines of torchrun, torchtune, Accelerate, DeepSpeed, Lightning and mpirun."""

import contextlib
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

import yaml

from torchgang.checks.unknown import UNKNOWN, is_known
from torchgang.kube.objects import integer, text_map

from .launch import Launch
from .shell import ShellCommand

ReadFile = Callable[[str], str | None]

_TORCHRUN_SWITCHES = {"standalone", "m", "module", "no_python", "run_path", "use_env", "virtual_local_rank"}
_ACCELERATE_SWITCHES = re.compile(
    r"m|module|cpu|tpu|multi_gpu|use_\w+|same_network|no_python|debug|quiet|q|enable_\w+|dynamo_use_\w+|downcast_bf16"
    r"|tpu_cluster|tpu_use_sudo|fp8_use_autocast_during_eval"
)
_DEEPSPEED_SWITCHES = re.compile(r"module|no_\w+|force_multi|save_pid|elastic_training|bind_cores_to_rank|quiet|q")
_MPI_SWITCHES = re.compile(r"allow_run_as_root|oversubscribe|\w+_output|display_\w+|report_\w+|verbose|[vql]|nolocal")
_MPI_PAIRS = {"mca", "gmca", "prtemca", "genv", "env"}
# These may name a launcher without starting it.
_MENTIONS = {"echo", "printf", "which", "command", "type", "pip", "pip3", "grep", "pgrep", "pkill", "ls", "cat", "ln"}
_MENTIONS |= {"cd", "cp", "mv", "rm", "mkdir", "git", "sed", "chmod", "test", "ssh"}
_RANK_NAMES = ("RANK", "NODE_RANK")
_DEEPSPEED_HOSTFILE = "/job/hostfile"
_LIGHTNING_SETTING = re.compile(r"(?:--|\+{0,2})trainer\.(num_nodes|devices)(?:=(.*))?")


class _Options(NamedTuple):
    """Those before the script."""

    values: dict[str, str]
    is_open: bool  # a word among them is unknown, and so may hold more
    flags: tuple[str, ...]


def find_launch(commands: list[ShellCommand], env: dict[str, str], read_file: ReadFile) -> Launch | None:
    launches = [launch for command in commands if (launch := _read(command, read_file))]
    if launches:
        # Beside a step on one node, such as preparing the data, the one that names other nodes is meant.
        launches = [launch for launch in launches if launch.host and not launch.standalone] or launches
        last = launches[-1]
        ambiguous = len(launches) > 1 and not all(each.command and each.command.certain for each in launches)
        return Launch(tool=last.tool, over_ssh=last.over_ssh, is_open=True, command=last.command) if ambiguous else last
    script = next((command for command in reversed(commands) if runs_python(command)), None)
    env = script.env if script else commands[-1].env if commands else env
    if script and "num_nodes" in (settings := lightning_settings(script)):
        return _lightning(settings, script)
    if "PET_NNODES" in env and not script:
        return _torchrun(_Options({}, True, ()), env, None)
    if "MASTER_ADDR" in env and env.keys() & {"WORLD_SIZE", "NNODES", *_RANK_NAMES}:
        return Launch(
            tool="variables",
            host=env["MASTER_ADDR"],
            port=env.get("MASTER_PORT"),
            # Lightning and its like take NODE_RANK, and then WORLD_SIZE counts nodes or is unused.
            rank=env.get("RANK", env.get("NODE_RANK")),
            world_size=env.get("WORLD_SIZE"),
            is_open=True,
            command=script,
        )
    return None


def runs_python(command: ShellCommand) -> bool:
    return bool(re.fullmatch(r"python[\d.]*", command.program)) and "pip" not in command.words[:3]


def lightning_settings(command: ShellCommand) -> dict[str, str]:
    """As LightningCLI takes them, and as scripts on Hydra, such as NeMo's, do."""
    found = ((_LIGHTNING_SETTING.fullmatch(word), following) for word, following in pairwise([*command.words, ""]))
    return {each[1]: following if each[2] is None else each[2] for each, following in found if each}


def _read(command: ShellCommand, read_file: ReadFile) -> Launch | None:
    words = command.words
    if command.program in _MENTIONS or "install" in words[:4]:
        return None
    env = dict(command.env)
    for at, word in enumerate(words[:24]):
        name, rest = PurePosixPath(word).name, words[at + 1 :]
        if not rest or rest[0] in ("--help", "-h", "--version", "-V") or name.endswith(".py"):
            break
        if name in ("torchrun", "torch.distributed.run", "torch.distributed.launch"):
            return _torchrun(_options(rest, _TORCHRUN_SWITCHES.__contains__), env, command)
        if (name, rest[0]) == ("tune", "run"):
            return _tune(_options(rest[1:], _TORCHRUN_SWITCHES.__contains__), env, command)
        if (name, rest[0]) == ("accelerate", "launch") or name in ("accelerate-launch", "accelerate.commands.launch"):
            return _accelerate(rest[name == "accelerate" :], command, read_file)
        # Also a common value of a flag, as in --strategy deepspeed.
        if (name == "deepspeed" and not words[at - 1 if at else 0].startswith("-")) or name.endswith("launcher.runner"):
            return _deepspeed(rest, command, read_file)
        if (name, rest[0]) == ("fabric", "run") or (name, *rest[:2]) == ("lightning", "run", "model"):
            return _fabric(rest[1:], command)
        if name in ("mpirun", "mpiexec", "horovodrun"):
            return _mpirun(rest, command)
        if found := re.fullmatch(r"(\w+)=(.*)", word):
            env[found[1]] = found[2]
    return None


def _options(
    words: list[str], is_switch: Callable[[str], object], pairs: Collection[str] = (), *, to_the_end: bool = False
) -> _Options:
    values, is_open, flags, rest = {}, False, [], iter(words)
    for word in rest:
        flags.append(word)
        if not word.startswith("-"):
            is_script = word.endswith(".py") or is_known(word)
            if is_script and not to_the_end:
                break
            is_open = is_open or not is_script
            continue
        # Without a shell, "--nnodes 2" in one item is a single word, which the program would refuse.
        flag, has_value, value = word.lstrip("-").partition("=")
        flag, is_open = flag.replace("-", "_"), is_open or not is_known(flag) or " " in flag
        values[flag] = value if has_value else "1" if is_switch(flag) else next(rest, "")
        if flag in pairs:
            next(rest, None)
    return _Options(values, is_open, tuple(flags))


def _torchrun(given: _Options, env: dict[str, str], command: ShellCommand | None) -> Launch:
    options = {name[4:].lower(): value for name, value in env.items() if name.startswith("PET_")}
    for flag, value in given.values.items():
        # argparse takes any unambiguous beginning of a flag, and --nnode is common.
        meant = [full for full in ("nnodes", "nproc_per_node", "node_rank") if len(flag) > 2 and full.startswith(flag)]
        options[meant[0] if meant else flag] = value
    backend, endpoint = options.get("rdzv_backend", "static"), options.get("rdzv_endpoint")
    host = options.get("master_addr")
    port: str | None = options.get("master_port", "29500")
    if endpoint or backend != "static":
        host, port = _host_and_port(endpoint) if endpoint else (None, None)
    return Launch(
        tool="torchrun",
        nodes=options.get("nnodes"),
        processes=options.get("nproc_per_node"),
        rank=options.get("node_rank"),
        host=host,
        port=port,
        backend=backend,
        standalone=options.get("standalone", "0") != "0",
        options=options,
        flags=given.flags,
        is_open=given.is_open or bool(command and command.env_is_open),
        command=command,
    )


def _tune(given: _Options, env: dict[str, str], command: ShellCommand) -> Launch | None:
    """With no flag of torchrun's it runs one process, and with no endpoint one node."""
    if not given.values:
        return None
    launch = _torchrun(given, env, command)
    is_alone = not launch.options.get("rdzv_endpoint") and not launch.is_open
    return replace(launch, tool="tune", standalone=launch.standalone or is_alone)


def _accelerate(words: list[str], command: ShellCommand, read_file: ReadFile) -> Launch:
    options, is_open, flags = _options(words, _ACCELERATE_SWITCHES.fullmatch)
    if "config_file" in options:
        settings = {}
        # Real ones are a few lines long, and the loader recurses.
        with contextlib.suppress(yaml.YAMLError, ValueError, RecursionError):
            written = yaml.safe_load((read_file(options["config_file"]) or "")[:8192])
            settings = text_map(written) | text_map(written, "deepspeed_config")
        options, is_open = {key: value for key, value in settings.items() if value} | options, is_open or not settings
    total = integer(options.get("num_processes"))
    machines = integer(options.get("num_machines", None if is_open else 1))
    uses_deepspeed = "use_deepspeed" in options or options.get("distributed_type") == "DEEPSPEED"
    by_hostfile = "deepspeed_hostfile" in options and options.get("deepspeed_multinode_launcher") != "standard"
    return Launch(
        tool="accelerate",
        nodes=options.get("num_machines"),
        processes=str(total // machines) if total and machines else UNKNOWN,
        world_size=options.get("num_processes"),
        rank=options.get("machine_rank"),
        host=options.get("main_process_ip"),
        port=options.get("main_process_port"),
        backend=options.get("rdzv_backend", "static"),
        over_ssh=uses_deepspeed and by_hostfile,
        options=options,
        flags=flags,
        is_open=is_open,
        command=command,
    )


def _deepspeed(words: list[str], command: ShellCommand, read_file: ReadFile) -> Launch:
    """Its hostfile decides whatever a flag leaves out. Without one it trains on its own node."""
    options, is_open, flags = _options(words, _DEEPSPEED_SWITCHES.fullmatch)
    hostfile = read_file(options.get("hostfile", options.get("H", _DEEPSPEED_HOSTFILE)))
    hosts = re.findall(r"^\s*([^#\s]\S*)\s+slots=(\d+)", hostfile or "", re.MULTILINE)
    is_whole = bool(hosts) and not options.keys() & {"include", "i", "exclude", "e"}
    launch = Launch(
        tool="deepspeed",
        processes=options.get("num_gpus", options.get("num_accelerators", hosts[0][1] if is_whole else UNKNOWN)),
        options=options,
        flags=flags,
        is_open=is_open,
        command=command,
    )
    if "no_ssh" not in options:
        has_peers = bool(hosts or options.keys() & {"hostfile", "H"}) or options.get("num_nodes", "1") != "1"
        return replace(launch, over_ssh=has_peers or is_open)
    return replace(
        launch,
        nodes=options.get("num_nodes", str(len(hosts)) if is_whole else UNKNOWN),
        rank=options.get("node_rank"),
        host=options.get("master_addr", UNKNOWN),
        port=options.get("master_port", "29500"),
    )


def _fabric(words: list[str], command: ShellCommand) -> Launch:
    """It takes its flags after the script too, and leaves those that it does not know to the script."""
    own = re.compile(r"num_nodes|node_rank|main_address|main_port|devices")
    options, is_open, _ = _options(words, lambda flag: not own.fullmatch(flag), to_the_end=True)
    return Launch(
        tool="fabric",
        nodes=options.get("num_nodes"),
        processes=options.get("devices"),
        rank=options.get("node_rank"),
        host=options.get("main_address"),
        port=options.get("main_port", "29400"),
        options=options,
        is_open=is_open,
        command=command,
    )


def _lightning(settings: dict[str, str], command: ShellCommand) -> Launch:
    env = command.env
    return Launch(
        tool="lightning",
        nodes=settings["num_nodes"],
        processes=settings.get("devices", UNKNOWN),
        # Only a script that chooses Kubeflow's environment reads RANK.
        rank=env.get("GROUP_RANK", env.get("NODE_RANK", UNKNOWN if "RANK" in env else None)),
        host=env.get("MASTER_ADDR"),
        port=env.get("MASTER_PORT"),
        is_open=command.env_is_open,
        command=command,
    )


def _mpirun(words: list[str], command: ShellCommand) -> Launch:
    options, is_open, flags = _options(words, _MPI_SWITCHES.fullmatch, _MPI_PAIRS)
    placed = re.match(r"ppr:(\d+):node", options.get("map_by", ""))
    return Launch(
        tool="mpirun",
        world_size=next((options[key] for key in ("np", "n", "c", "num_proc") if key in options), None),
        processes=options.get("npernode", options.get("N", placed[1] if placed else None)),
        over_ssh=True,
        options=options,
        flags=flags,
        is_open=is_open,
        command=command,
    )


def _host_and_port(endpoint: str) -> tuple[str, str | None]:
    found = re.fullmatch(r"\[(.*)\]:?(.*)|([^:]*):?(.*)", endpoint, re.DOTALL)
    assert found
    return found[1] or found[3] or "", found[2] or found[4] or None
