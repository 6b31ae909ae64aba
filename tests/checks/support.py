import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from torchgang.checks.engine import check_bundles
from torchgang.checks.inputs.bundles import read_inputs
from torchgang.commands.check import command

CLEAN = Path(__file__).with_name("clean")


def edited(name, *edits):
    """A clean sample, with each (old, new) replaced once."""
    text = (CLEAN / f"{name}.yaml").read_text()
    for old, new in edits:
        assert old in text
        text = text.replace(old, new, 1)
    return text


def findings_of(*paths, **options):
    return check_bundles(list(read_inputs(list(map(str, paths)))), **options).findings


def findings_in(directory, content, **options):
    (file := directory / "input.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return findings_of(file, **options)


def rules(findings):
    """A warning is written with a question mark."""
    return {finding.rule + "?" * (finding.severity == "warning") for finding in findings}


def run_check(*arguments, stdin=None):
    return CliRunner().invoke(command, list(map(str, arguments)), input=stdin, catch_exceptions=False)


def as_json(*arguments, stdin=None):
    return json.loads(run_check(*arguments, "-o", "json", stdin=stdin).stdout)


def directory_from(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} names no directory")
    return Path(os.environ[variable])
