"""A variable that is named as a token, key or password has its value in the manifest, where anyone who may read the
workload or its repository finds it. A warning."""

import re
from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.rule import Fault
from torchgang.checks.unknown import is_known
from torchgang.kube.objects import mappings, text

_NAME = re.compile(r"(^|_)(API_?KEY|TOKEN|PASSWORD|SECRET|SECRET_(ACCESS_)?KEY)$")
_NO_SECRET = re.compile(r"^[/.]|^(true|false|none)$|your|replace|change|example|dummy|xxx|here|\*", re.IGNORECASE)


def check_gang(target: Target) -> Iterator[Fault]:
    for group in target.groups:
        for number, variable in enumerate(mappings(group.container, "env")):
            name, value = text(variable, "name"), text(variable, "value")
            is_model_token = re.search(r"(PAD|EOS|BOS|UNK|MASK|SEP|CLS|PER|MAX)_TOKEN", name)
            if (
                _NAME.search(name)
                and len(value) > 3
                and is_known(value)
                and not _NO_SECRET.search(value)
                and not is_model_token
            ):
                yield Fault(
                    target.at_container(group, "env", number),
                    f"{name} looks like a credential, and whoever can read the workload can read it.",
                    "Put it into a Secret, and take it by valueFrom.secretKeyRef or envFrom.",
                    proven=False,
                )
