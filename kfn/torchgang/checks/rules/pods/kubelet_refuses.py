"""The pod is made, and its node refuses to start a container: it must not run as root and its user is root. An image's
name with a scheme or a capital letter is a warning, as a tool may still replace it."""

import re
from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.rule import Fault
from torchgang.checks.validation.fields import is_literal
from torchgang.kube.objects import mapping, text

# Only the registry's host and the tag may have capitals.
_HOST_OR_TAG = re.compile(r"^[^/]+/|[:@][^/]*$")


def check_gang(target: Target) -> Iterator[Fault]:
    for group in target.groups:
        security = mapping(group.pod, "securityContext") | mapping(group.container, "securityContext")
        if security.get("runAsNonRoot") is True and security.get("runAsUser") == 0:
            message = "runAsNonRoot forbids the user 0, so the container never starts."
            yield Fault(target.at_container(group, "securityContext"), message, "Remove one, or choose another user.")
        image = text(group.container, "image")
        if is_literal(image) and ("://" in image or re.search("[A-Z]", _HOST_OR_TAG.sub("", image))):
            message, fix = f"{image} is no valid name of an image.", "Write it in lower case, with no https://."
            yield Fault(target.at_container(group, "image"), message, fix, proven=False)
