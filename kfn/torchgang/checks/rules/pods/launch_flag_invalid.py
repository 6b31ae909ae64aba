"""The launcher stops at its own command line: a setting is the text `$NAME` because no shell expanded it, a flag and
its value or the two values of mpirun's `-mca` are one item, or torchrun gets another launcher's flag, a value of the
wrong form or no Python script. Any other flag that torchrun lacks is a warning, since a newer release may have it. So
is one of its flags after the script."""

import itertools
import re
from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.launch import Launch
from torchgang.checks.model.pod import Pod
from torchgang.checks.rule import Fault
from torchgang.checks.unknown import UNKNOWN, is_known
from torchgang.errors import suggest

_REFERENCE = re.compile(r"\$[({]?([A-Za-z_]\w*)[)}]?")
_DIRECT = re.compile(r"torchrun|python[\d.]*|accelerate|deepspeed|tune|fabric|lightning")
_TORCHRUN = [
    *("nnodes", "nproc_per_node", "node_rank", "master_addr", "master_port", "local_addr", "standalone", "role"),
    *("rdzv_backend", "rdzv_endpoint", "rdzv_id", "rdzv_conf", "max_restarts", "monitor_interval", "start_method"),
    *("module", "no_python", "run_path", "use_env", "log_dir", "redirects", "tee", "local_ranks_filter", "logs_specs"),
    *("event_log_handler", "log_line_prefix_template", "duplicate_stdout_filters", "duplicate_stderr_filters"),
    *("numa_binding", "signals_to_handle", "shutdown_timeout", "virtual_local_rank"),
]
_OF_OTHERS = {
    **dict.fromkeys(["num_nodes", "num_machines", "nodes", "world_size"], "nnodes"),
    **dict.fromkeys(["num_gpus", "num_processes", "nprocs_per_node", "devices", "gpus"], "nproc_per_node"),
    **dict.fromkeys(["machine_rank", "rank"], "node_rank"),
    **dict.fromkeys(["main_process_ip", "main_address", "master_address"], "master_addr"),
}
_COMMON = re.compile(r"--(nnodes|nproc[-_]per[-_]node|rdzv[-_](?:endpoint|backend|id))(?:=|$)")
# By setting, the values that are surely wrong, and the fix.
_WRONG_VALUES = {
    "nnodes": (r"\d+[-,.]\d+", "Give a number, or a range as in 2:4."),
    "master_addr": (r"\w+://.*|[\w.-]+:\d+", "Give only the host. Its port goes into --master_port."),
    "rdzv_endpoint": (r"\w+://.*", "Give only HOST:PORT."),
    "rdzv_backend": (r"nccl|gloo|mpi", "Use c10d or static. The script chooses the collectives' backend."),
}


def check_gang(target: Target) -> Iterator[Fault]:
    for pod, launch in target.launches:
        if launch.tool == "mpirun" and not pod.index and not pod.supervised:
            yield from _joined(target, pod, launch)
    for pod, launch in target.peers:
        # Any other program, such as the image's entrypoint, may pass the words through a shell.
        is_direct = launch.command and _DIRECT.fullmatch(launch.command.program) and pod.group.container.get("command")
        if is_direct and not pod.supervised and not pod.index:
            yield from _unexpanded(target, pod, launch)
            faults = list(_flags(target, pod, launch))
            yield from faults
            if launch.tool == "torchrun" and not faults:
                yield from _values(target, pod, launch)
                yield from _script(target, pod, launch)


def _joined(target: Target, pod: Pod, launch: Launch) -> Iterator[Fault]:
    """With no `command`, the image's entrypoint may split the words again."""
    flags = list(launch.flags)
    for word, following in itertools.pairwise(launch.command.words if launch.command else ()):
        if flags[:1] != [word]:
            continue
        flags.pop(0)
        is_pair = re.fullmatch(r"--?(g|prte)?mca", word) and " " in following.strip()
        joined = following if is_pair else word if re.match(r"--?[a-z][\w-]* +\S", word) else None
        if joined and is_known(joined):
            message = f"`{joined}` is one item, and mpirun needs them apart, so it misreads all that follows."
            fix = f"Write {', '.join(joined.split())}."
            yield Fault(target.at_setting(pod, joined), message, fix, proven=bool(pod.group.container.get("command")))
            return


def _unexpanded(target: Target, pod: Pod, launch: Launch) -> Iterator[Fault]:
    # rank-invalid has the rank.
    for value in {launch.host, launch.port, launch.nodes, launch.processes, launch.world_size} - {None}:
        found = _REFERENCE.search(value or "")
        # Any other name may be a placeholder, to be filled in before this is applied.
        if found and found[1] in pod.env and "$" not in pod.env[found[1]] and not target.context.is_template:
            reader = "the script" if launch.tool == "variables" else launch.tool
            is_late = found[0].startswith("$(")
            yield Fault(
                target.at_setting(pod, found[0]),
                f"Nothing expands {found[0]}, so {reader} gets that text and not the variable's value.",
                f"Declare {found[1]} above its use."
                if is_late
                else f"Write $({found[1]}), which Kubernetes expands from the variables above it.",
                proven=launch.tool != "variables" or found[0] in (launch.host or ""),
            )


def _flags(target: Target, pod: Pod, launch: Launch) -> Iterator[Fault]:
    for word in launch.flags:
        flag = word.partition("=")[0]
        name = flag.lstrip("-").replace("-", "_")
        if UNKNOWN in flag or not is_known(flag):
            return
        if re.match(r"-[\w-]+ ", flag):
            message = f"`{word}` is one item, so {launch.tool} does not take it for a flag and its value."
            yield Fault(target.at_setting(pod, word), message, f"Write {flag.split()[0]}=VALUE.")
        elif re.match(r" +(-|$)", word):
            message = (
                f"A `\\` before a space makes that space part of a word, which {launch.tool} takes for the script."
            )
            yield Fault(
                target.at_setting(pod, launch.tool),
                message,
                "Keep the line breaks with `|`, and end each line at its `\\`.",
            )
        elif launch.is_torchrun and flag.startswith("--") and not any(each.startswith(name) for each in _TORCHRUN):
            fix = f"Write --{_OF_OTHERS[name]}." if name in _OF_OTHERS else suggest(name, _TORCHRUN)
            fix = "If it is the script's, put it after the script." if fix.startswith("Use") else fix
            yield Fault(target.at_setting(pod, flag), f"torchrun has no flag {flag}.", fix, proven=name in _OF_OTHERS)
        else:
            continue
        return


def _values(target: Target, pod: Pod, launch: Launch) -> Iterator[Fault]:
    for name, (wrong, fix) in {} if launch.standalone else _WRONG_VALUES.items():
        value = launch.options.get(name, "")
        if re.fullmatch(wrong, value) and (name != "master_addr" or value == launch.host):
            yield Fault(target.at_setting(pod, name, value), f"torchrun cannot use {value} as its --{name}.", fix)


def _script(target: Target, pod: Pod, launch: Launch) -> Iterator[Fault]:
    assert launch.command
    words, script = launch.command.words, launch.flags[-1] if launch.flags else ""
    if not is_known(script) or target.gang.partial:
        return
    if script.startswith("-"):
        # A shortened flag may be a switch, and have been read with the script for its value.
        if all(map(is_known, words)) and not any(word.endswith(".py") or word == "-m" for word in words):
            fix = "Name it after the flags. In a shell, end each line before it with `\\`."
            is_cut = len(pod.commands) == 1 or any(each.words[0].startswith("--") for each in pod.commands)
            yield Fault(target.at_setting(pod, "torchrun"), "torchrun is given no script.", fix, proven=is_cut)
        return
    is_python = not launch.options.keys() & {"no_python", "m", "module"} and not launch.is_open
    if is_python and re.fullmatch(r"python[\d.]*|bash|sh|.*\.sh", script):
        fix = f"Remove {script}." if script.startswith("python") else "Add --no-python."
        yield Fault(target.at_setting(pod, script), f"torchrun takes {script} for a Python script.", fix)
    late = (found for word in words[words.index(script) :] if (found := _COMMON.match(word)))
    for found in late:
        if found[1].replace("-", "_") not in launch.options and not launch.is_open:
            message = f"--{found[1]} stands after the script, so the script gets it and torchrun does not."
            yield Fault(target.at_setting(pod, found[1]), message, f"Move it before {script}.", proven=False)
            return
