"""A pod has a name in DNS only under a headless Service that is named as its subdomain. An error if that Service has a
cluster IP, or if the pods' Service has another name; a warning if there is none, since it may be defined elsewhere."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.head import heads, is_headless, selects
from torchgang.checks.rule import Fault
from torchgang.checks.unknown import is_known
from torchgang.kube.catalog import SERVICE
from torchgang.kube.objects import name_of, text


def check_gang(target: Target) -> Iterator[Fault]:
    for head in heads(target):
        name = head.service_name
        if not head.member or not name or head.member[0].identity(head.member[1]).subdomain != name:
            continue
        if head.service and not is_headless(head.service) and is_known(text(head.service, "spec", "clusterIP").title()):
            message = f"The Service {name} is not headless, so Kubernetes promises no DNS record for {head.address}."
            yield Fault((head.service, ("spec", "clusterIP")), message, "Set `clusterIP: None`.")
        elif not target.catalog.has(SERVICE, name):
            services = target.context.catalog.all(SERVICE)[:200]
            others = [name_of(each) for each in services if is_headless(each) and selects(each, *head.member)]
            if all(map(is_known, others)):
                yield Fault(
                    target.at_template(head.member[0], "spec", "subdomain"),
                    f"There is no Service {name} here. Without it {head.address} does not resolve, "
                    "and the rendezvous never completes.",
                    f"The pods' Service is called {others[0]}: use one name for it, the subdomain and the address."
                    if others
                    else (
                        f"Add a Service {name} with `clusterIP: None` that selects the pods, unless the cluster has it."
                    ),
                    proven=bool(others),
                )
