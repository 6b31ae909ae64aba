"""A variable or an argument that is named as a token, key or password has its value in the manifest, where anyone
who may read the workload or its repository finds it. A warning."""

import re
from collections.abc import Iterator

from torchgang.checks.model.context import Place, Target
from torchgang.checks.rule import Fault
from torchgang.checks.unknown import is_known
from torchgang.kube.objects import mappings, text, texts

_NAME = re.compile(r"(^|_)(API_?KEY|TOKEN|PASSWORD|SECRET|SECRET_(ACCESS_)?KEY)$")
_OPTION = re.compile(r"(?<!\S)(--[\w.-]{1,80}(?=[= ])|[\w.]{1,80}(?==))[= ](?=[\"']?(\w[\w+/=.-]*)[\"']?(?!\S))")
_NO_SECRET = re.compile(r"^[/.]|^(true|false|none)$|your|replace|change|example|dummy|xxx|here|\*", re.IGNORECASE)


def check_gang(target: Target) -> Iterator[Fault]:
    for group in target.groups:
        for number, variable in enumerate(mappings(group.container, "env")):
            if _is_credential(name := text(variable, "name"), text(variable, "value")):
                yield _fault(
                    target.at_container(group, "env", number), name, "take it by valueFrom.secretKeyRef or envFrom"
                )
        for field in ("command", "args"):
            words = " ".join(texts(group.container, field))
            for found in _OPTION.finditer(words):
                if len(found[2]) >= 8 and _is_credential(re.sub("[-.]", "_", found[1].lstrip("-")).upper(), found[2]):
                    yield _fault(target.at_container(group, field), found[1], "have the script read it from a variable")


def _is_credential(name: str, value: str) -> bool:
    is_model_token = re.search(r"(PAD|EOS|BOS|UNK|MASK|SEP|CLS|PER|MAX|PLACEHOLDER|INITIALIZER)_TOKEN", name)
    return (
        bool(_NAME.search(name))
        and len(value) > 3
        and is_known(value)
        and not (_NO_SECRET.search(value) or is_model_token)
    )


def _fault(place: Place, name: str, then: str) -> Fault:
    message = f"{name} looks like a credential, and whoever can read the workload can read it."
    return Fault(place, message, f"Put it into a Secret, and {then}.", proven=False)
