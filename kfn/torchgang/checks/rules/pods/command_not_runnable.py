"""The container cannot start its command as it is meant: a whole command line stands where the program's name should,
`sh -c` gets its script as several items, or one argument passes Linux's limit of 128 KiB. Shell syntax that no shell
reads is a warning. So is a line that is not continued, because its `\\` is missing or has a space after it."""

import re
from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.rule import Fault
from torchgang.kube.objects import mappings, text, texts
from torchgang.workloads.container import LONGEST_ARGUMENT, shell_call

_PROGRAMS = re.compile(r"(\S*/)?(torchrun|python[\d.]*|accelerate|deepspeed|mpirun|tune|fabric|bash|sh)")
_SHELL_SYNTAX = {"&&", "||", "|", ">", ">>", "2>&1"}


def check_gang(target: Target) -> Iterator[Fault]:
    for pod in target.firsts:
        group, container = pod.group, pod.group.container
        command, args = texts(container, "command"), texts(container, "args")
        values = [f"{text(each, 'name')}={text(each, 'value')}" for each in mappings(container, "env")]
        for key, words in (("command", command), ("args", args), ("env", values)):
            for number, word in enumerate(words):
                if (size := len(word.encode(errors="replace"))) >= LONGEST_ARGUMENT:
                    message = f"This has {size // 1024} KiB, and Linux limits an argument or variable to 128."
                    yield Fault(target.at_container(group, key, number), message, "Mount it from a ConfigMap.")
        flags = pod.launch.flags if pod.launch else ()
        is_spaced = any(re.fullmatch(r" (--\S+)?", word) and word not in flags for word in pod.words)
        if is_spaced and target.trains and "\\ " in " ".join(command + args):
            message = "A `\\` before a space does not continue the line, and makes that space part of an argument."
            fix = "Keep the line breaks with `|`, and end each line at its `\\`."
            yield Fault(target.at_setting(pod, "\\ "), message, fix, proven=False)
        elif stray := next((each.words[0] for each in pod.commands[1:] if re.match(r"--\w", each.words[0])), None):
            flag = stray.partition("=")[0]
            message = f"The shell takes {flag} for a new command, so the one before it never gets that flag."
            fix = "End the line before it with `\\`, and put no comment or empty line between them."
            yield Fault(target.at_setting(pod, flag), message, fix, proven=False)
        if not command:
            continue
        place, shell = target.at_container(group, "command"), shell_call(command + args)
        if _is_command_line(command[0]):
            message = "No shell splits this into words, so the pod looks for a program with the whole line as its name."
            yield Fault(place, message, "List the words one by one, or start with `sh, -c`.")
        elif shell and shell.is_inline and shell.rest and _PROGRAMS.fullmatch(shell.script.strip()):
            message = f"The shell runs only `{shell.script.strip()}`. The items after it never reach that program."
            yield Fault(place, message, "Join them into one string, or remove the shell.")
        elif shell and not shell.position and not shell.is_inline and _is_command_line(shell.script):
            yield Fault(place, "The shell takes this command line for the name of a file.", "Put `-c` before it.")
        elif not shell and _PROGRAMS.fullmatch(command[0]) and (found := sorted(_SHELL_SYNTAX & {*command, *args})):
            message = f"No shell reads `{found[0]}`, so the program gets it as an argument."
            yield Fault(place, message, "Start with `sh, -c`, and join the words into one string.", proven=False)


def _is_command_line(item: str) -> bool:
    words = item.split()
    return len(words) > 1 and _PROGRAMS.fullmatch(words[0]) is not None
