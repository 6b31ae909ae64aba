"""The arguments by which a script goes on from its own checkpoint. The launcher finds that, and appends them."""

import json
import re

from torchgang.render.draft import Draft
from torchgang.workloads.container import shell_call
from torchgang_runtime import contract

_TAKES_ARGUMENTS = re.compile(r"\$\{?[@*1-9]")


def set_resume(draft: Draft) -> None:
    spec = draft.spec
    if spec.resume is None:
        return
    if draft.runs_our_trainer and not {"code", "command"} & draft.left_out:
        draft.refuse("resume", "Our trainer resumes by itself.", "Remove it, or bring your own script with code.")
    shell = shell_call([*(spec.command or ()), *spec.args])
    # The first word after the script becomes its $0.
    if spec.resume.args and shell and shell.is_inline and not (shell.rest and _TAKES_ARGUMENTS.search(shell.script)):
        message = "These are appended to the command, and the shell would not pass them on to your script."
        fix = """Give it "$@" and one more word, as in [sh, -c, 'exec torchrun train.py "$@"', sh]."""
        draft.refuse("resume.args", message, fix)
    draft.set_env(contract.RESUME, json.dumps(spec.resume.model_dump(exclude=set() if spec.resume.also else {"also"})))
