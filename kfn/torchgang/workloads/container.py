"""What the kubelet does to a container's command and environment."""

import re
from collections.abc import Mapping

from torchgang.kube.objects import Object, text_map

from .gang import PodIdentity

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
_FIELD = re.compile(r"metadata\.(labels|annotations)\['(.+)'\]")


def expand(text: str, env: Mapping[str, str]) -> str:
    """Kubernetes' $(NAME): an unknown name stays as it is, and $$ is one $."""
    return _REFERENCE.sub(lambda found: "$" if found[1] is None else env.get(found[1], found[0]), text)


def label_or_annotation(path: str, template: Object, identity: PodIdentity) -> str | None:
    """The value of a fieldRef to one, which is empty if the pod lacks it. None for any other field."""
    if not (found := _FIELD.fullmatch(path)):
        return None
    injected: Mapping[str, str] = getattr(identity, found[1])
    return {**text_map(template, "metadata", found[1]), **injected}.get(found[2], "")


def with_injected(env: Mapping[str, str], identity: PodIdentity) -> dict[str, str]:
    return {**env, **identity.env} if identity.env_wins else {**identity.env, **env}
