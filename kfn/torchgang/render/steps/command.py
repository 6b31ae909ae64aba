"""What runs in each pod, and what is installed first."""

import json
import posixpath
import re
import shlex

from torchgang.render.draft import Draft, base_container, literal
from torchgang_runtime import contract


def set_command(draft: Draft) -> None:
    spec = draft.spec
    entrypoint = spec.code.entrypoint if spec.code else None
    module = spec.code.module if spec.code else None
    if entrypoint and module:
        draft.refuse("code.module", "It stands in place of code.entrypoint.", "Keep only one.")
    if spec.command and (entrypoint or module):
        message = f"command runs in place of code.{'module' if module else 'entrypoint'}."
        draft.refuse("command", message, "Keep one: the entrypoint runs once per process, the command once per pod.")
    if spec.command and not spec.command[0].strip():
        draft.refuse("command", "Its first word is empty.", "Name the program to run.")
    elif spec.command and len(spec.command) == 1 and " " in spec.command[0] and "/" not in spec.command[0].split()[0]:
        draft.refuse("command", "No shell splits this into words.", "List them one by one, or start with sh, -c.")
    *runner, script = base_container()["args"]
    if draft.ships_source and spec.working_dir is not None:
        entrypoint = posixpath.join(base_container()["workingDir"], entrypoint or script)
    if spec.framework != "pytorch":
        runner = ["python3"]
    if spec.command or entrypoint or module or spec.args or spec.framework != "pytorch":
        words = (spec.command or [*runner, *(["-m", module] if module else [entrypoint or script])]) + spec.args
        if spec.framework == "mpi" and words[0] in ("mpirun", "mpiexec"):
            draft.refuse("command", "Under MPI, command is what mpirun starts.", f"Remove {words[0]}.")
        draft.container["args"] = [literal(word) for word in ["mpirun"] * (spec.framework == "mpi") + words]
    for index, line in enumerate(spec.requirements):
        if re.fullmatch(r"[\w./]\S*\.txt", line.strip()):
            draft.refuse(("requirements", index), "pip would take this for a package.", f"Write -r {line.strip()}.")
        try:
            shlex.split(line.partition(" #")[0] if line.lstrip().startswith("-") else "")
        except ValueError as error:
            draft.refuse(("requirements", index), f"{error}.", "Write options as you would in a shell.")
    if spec.requirements:
        draft.set_env(contract.REQUIREMENTS, json.dumps(spec.requirements))
