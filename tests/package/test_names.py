"""A search for a class's name finds one class."""

import ast
from collections import defaultdict

from tests.support import ROOT

PACKAGES = ("kfn", "trainer")


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(str(path.relative_to(ROOT)))

    assert homes
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
