"""Every rule. Each directory holds those for one kind of fault, which its docstring names."""

from importlib import import_module
from pkgutil import iter_modules

from torchgang.checks.rule import Rule

_KINDS = ("discovery", "sizes", "gangs", "admission", "applying", "lost_work", "ending", "pods")
KINDS = {
    str(kind.__doc__).rstrip("."): [
        Rule.of(import_module(f"{kind.__name__}.{module.name}")) for module in iter_modules(kind.__path__)
    ]
    for kind in (import_module(f"{__name__}.{name}") for name in _KINDS)
}
RULES = [rule for rules in KINDS.values() for rule in rules]
# These say nothing of a template whose size is a placeholder.
NEED_SIZES = {
    *("nodes-mismatch", "world-size-mismatch", "parallelism-mismatch", "rank-invalid", "mpi-slots-mismatch"),
    *("over-quota", "gang-too-small", "gang-too-large", "gang-deadlock", "claim-on-one-node", "lightning-mismatch"),
}
# What these find in a chart may come from a value that it leaves for its user to give.
NEED_VALUES = {
    *("schema", "api-server-refuses", "webhook-refuses", "name-invalid", "rank-invalid", "launch-flag-invalid"),
    "config-map-mismatch",
}
