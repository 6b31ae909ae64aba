"""A service mesh adds a proxy to the pods. Unless it is a native sidecar it outlives the script, so the pod never
completes; it also sits between the ranks. A warning, as the mesh's settings are not known here."""

import re
from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.rule import Fault
from torchgang.kube.objects import annotations_of, labels_of, mappings, text

_PROXIES = re.compile(r"istio-proxy|linkerd-proxy|envoy|cloud-?sql-proxy")
_HANDLED = re.compile(r"quitquitquit|linkerd-await|scuttle|nativeSidecar': 'true|native-sidecar': 'true")


def check_gang(target: Target) -> Iterator[Fault]:
    gang = target.gang
    if gang.api.never_ends:
        return
    namespace = target.find(("", "Namespace"), gang.namespace) or {}
    wide = labels_of(namespace) | annotations_of(namespace)
    for group in target.groups:
        own = labels_of(group.template) | annotations_of(group.template)
        by_default = wide.get("istio-injection") == "enabled" or "istio.io/rev" in wide
        istio = own.get("sidecar.istio.io/inject", str(by_default)).lower() == "true"
        linkerd = (wide | own).get("linkerd.io/inject") == "enabled"
        written = any(_PROXIES.fullmatch(text(each, "name")) for each in mappings(group.pod, "containers")[1:])
        if (istio or linkerd or written) and not _HANDLED.search(repr(group.template)):
            opt_out = "`linkerd.io/inject: disabled`" if linkerd else '`sidecar.istio.io/inject: "false"`'
            yield Fault(
                target.at_template(group, "spec" if written else "metadata"),
                "A proxy sidecar keeps running after the script has ended, so the pod may never complete.",
                "Make it an init container with `restartPolicy: Always`."
                if written
                else f"Put {opt_out} on the pod template.",
                proven=False,
            )
