"""Whole manifests, each with its verdict in its first line. A warning is written with a question mark."""

import re
from pathlib import Path

import pytest

from tests.checks.support import findings_of, rules

CASES = sorted(Path(__file__).with_name("cases").iterdir())


@pytest.mark.parametrize("case", CASES, ids=lambda path: path.stem)
def test_a_case_gets_its_verdict(case):
    files = [case] if case.is_file() else case.rglob("*.yaml")
    (verdict,) = [found[1] for file in files if (found := re.match(r"# expect (.+?):", file.read_text()))]
    found = rules(findings_of(case))
    errors = {rule for rule in found if not rule.endswith("?")}
    if verdict == "nothing":
        assert found == set()
    elif verdict == "no error":
        assert errors == set()
    else:
        assert verdict in found and errors <= {verdict}
