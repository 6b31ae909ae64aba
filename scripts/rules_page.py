"""docs/rules.md, from the rules themselves."""

from torchgang.checks.engine import OTHER_RULES
from torchgang.checks.rules import KINDS

_HEAD = """\
# Rules

Written by `make generate` from `kfn/torchgang/checks/rules/`. A finding is an error unless its rule says otherwise, or
the manifests leave room for doubt. [check.md](check.md) says how to run the rules, and how to silence one.
"""


def rules_page() -> str:
    kinds = {kind: {rule.name: rule.description for rule in rules} for kind, rules in KINDS.items()}
    parts = [_HEAD]
    for kind, rules in (kinds | {"The input itself": OTHER_RULES}).items():
        items = "".join(f"- **`{name}`**: {' '.join(description.split())}\n" for name, description in rules.items())
        parts.append(f"## {kind}\n\n{items}")
    return "\n".join(parts)
