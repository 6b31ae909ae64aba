"""Refuses the {{placeholders}} that the launcher could not fill."""

from collections.abc import Iterator
from difflib import get_close_matches

from torchgang.errors import suggest
from torchgang.kube.objects import FieldPath
from torchgang.render.draft import Draft
from torchgang.render.steps.environment import OUR_VARIABLES, path_of_variable
from torchgang.render.steps.params import read_params
from torchgang_runtime import placeholders

_MOST_NAMED = 20


def check_placeholders(draft: Draft) -> None:
    params = read_params(draft.with_role("params")[0]["data"])
    reported: set[str] = set()
    misspelt: set[str] = set()
    for path, text in _texts(draft):
        for name in placeholders.unknown_params([text], params) if "params" not in draft.left_out else ():
            if name not in reported:
                draft.refuse(path, f"{{{{params.{name}}}}} names no param.", _known(name, sorted(params)))
            reported.add(name)
        if placeholders.CHECKPOINT in placeholders.names_in(text) and path[0] in ("command", "args", "env"):
            # Without resume it may be meant for the script, as any other {{...}} is.
            report = draft.refuse if draft.spec.resume else draft.warn
            report(path, "{{checkpoint}} is filled only in resume.args.", "Move it there, with its flag.")
        for name in placeholders.names_in(text):
            if name not in misspelt and (meant := _meant_by(name)):
                misspelt.add(name)
                draft.warn(
                    path, f"{{{{{name}}}}} is no placeholder, and arrives as written.", f"Did you mean {{{{{meant}}}}}?"
                )


def _meant_by(name: str) -> str | None:
    """The placeholder of which this is a misspelling. What is far from all of ours is the script's own."""
    if name.strip().startswith("params."):
        return None if name.startswith("params.") else name.strip()
    known = [*placeholders.VARIABLES, placeholders.CHECKPOINT]
    return None if name in known else next(iter(get_close_matches(name.strip().lower(), known, cutoff=0.8)), None)


def _known(name: str, known: list[str]) -> str:
    if not known:
        return f"The run has none: set params.{name}."
    listed = f"There are: {', '.join(known[:_MOST_NAMED])}{' and more' * (len(known) > _MOST_NAMED)}."
    nearest = suggest(name, known)
    return f"{nearest} {listed}" if nearest.startswith("Did") else f"{listed} Use one, or set params.{name}."


def _texts(draft: Draft) -> Iterator[tuple[FieldPath, str]]:
    spec = draft.spec
    yield from ((("command", index), word) for index, word in enumerate(spec.command or ()))
    yield from ((("args", index), word) for index, word in enumerate(spec.args))
    yield from ((path_of_variable(draft, index), variable.value or "") for index, variable in enumerate(spec.env))
    yield from ((("resume", "args", index), word) for index, word in enumerate(spec.resume.args if spec.resume else ()))
    # Whatever a patch has added.
    for part in draft.parts:
        values = [each.get("value") for each in part.container["env"] if not each["name"].startswith(OUR_VARIABLES)]
        yield from ((("podPatch",), str(text)) for text in [*part.container.get("args", ()), *values])
