"""The manual's commands that train. tests/docs has the others."""

import pytest

from tests.docs.manual import OFFLINE, lay_out_project, readme_run, run_commands, trains


@pytest.mark.parametrize("lines", list(filter(trains, OFFLINE)), ids=lambda lines: lines[0][:40])
def test_each_command_works(tmp_path, monkeypatch, lines):
    monkeypatch.chdir(lay_out_project(tmp_path, readme_run()))
    run_commands(tmp_path, lines)
