"""An argument holds `$NAME` and no shell reads it, so the program gets that text and not the variable's value. A
warning, since the program may expand it itself."""

import json
import re
from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.pod import Pod
from torchgang.checks.rule import Fault
from torchgang.kube.objects import texts
from torchgang.workloads.container import expand, shell_call
from torchgang_runtime import contract, placeholders

# Lower case is left alone: ${name} is how Hydra and its like refer to their own settings.
_VARIABLE = re.compile(r"\$([A-Z_][A-Z0-9_]*)\b|\$\{([A-Z_][A-Z0-9_]*)\}")
# A Run keeps Kubernetes from expanding this form, by doubling the $.
_ESCAPED = re.compile(r"\$\$\(([A-Z_][A-Z0-9_]*)\)")
_PLACEHOLDERS = {variable: name for name, variable in placeholders.VARIABLES.items()}


def check_gang(target: Target) -> Iterator[Fault]:
    for pod in target.firsts if target.trains and not target.context.is_template else ():
        container = pod.group.container
        command, args = texts(container, "command"), texts(container, "args")
        # With no command, the image's entrypoint may be a shell.
        if not command:
            continue
        shell = shell_call(command + args)
        words = [(target.at_container(pod.group, "command", number), word) for number, word in enumerate(command)]
        words += [(target.at_container(pod.group, "args", number), word) for number, word in enumerate(args)]
        words += [(target.at_setting(pod, contract.RESUME), word.replace("$", "$$")) for word in _resume_args(pod)]
        for place, word in words:
            given = expand(word, {})
            found = _VARIABLE.search(given) or (_ESCAPED.search(word) if pod.supervised else None)
            # Several words in one are a script for some program, such as ssh or python -c.
            if found and len(given.split()) == 1 and not (shell and shell.is_inline and word == shell.script):
                name = found[found.lastindex or 0]
                message = f"No shell expands {found[0].replace('$$', '$')}, so the program gets it as it is written."
                yield Fault(place, message, _fix(pod, name), proven=False)


def _resume_args(pod: Pod) -> list[str]:
    try:
        return texts(json.loads(pod.env.get(contract.RESUME, "{}")), "args")
    except (ValueError, RecursionError):
        return []


def _fix(pod: Pod, name: str) -> str:
    if not pod.supervised:
        return f"Write $({name}), which Kubernetes expands from the container's env, or start the command with a shell."
    if name in _PLACEHOLDERS:
        return f"Write {{{{{_PLACEHOLDERS[name]}}}}}."
    return "Write the value itself or {{params.NAME}}, or read the variable in the script."
