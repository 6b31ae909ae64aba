"""What would render and then fail in the pod is refused, with its cause."""

import os
from pathlib import Path

import pytest

from launcher.requirements import _arguments, install_requirements
from tests.function.runs import refusal, render, write_files
from torchgang_runtime.log import Log

CODE = {"dir": "src"}


@pytest.fixture
def source(tmp_path):
    write_files(tmp_path / "src", {"train.py": "", "requirements.txt": "timm"})
    return tmp_path / "src"


def test_comments_and_blank_lines_among_the_requirements_are_as_in_a_file(tmp_path, source):
    lines = ["# deps", "", "timm  # for the model", " -r requirements.txt # Ann's", "a @ file:///a#egg=a"]
    render(tmp_path, code=CODE, requirements=lines)
    assert _arguments(lines) == ["timm", "-r", "requirements.txt", "a @ file:///a#egg=a"]
    env = {"TORCHGANG_REQUIREMENTS": '["# deps", ""]'}
    install_requirements(env, Path(), Log())
    assert "PYTHONPATH" not in env


def test_a_misspelt_file_of_requirements(tmp_path, source):
    assert "Did you mean requirements.txt?" in refusal(tmp_path, code=CODE, requirements=["-r requirement.txt"])


def test_a_name_that_is_not_utf_8(tmp_path, source):
    (source / os.fsdecode(b"caf\xe9.py")).touch()
    assert "The name of caf\\xe9.py is not UTF-8. Rename it" in refusal(tmp_path, code=CODE)


def test_a_directory_without_end(tmp_path, source):
    (source / ("a/" * 120)).mkdir(parents=True)
    assert "a/ is more than 100 directories deep" in refusal(tmp_path, code=CODE)


@pytest.mark.parametrize("spec", [{"args": ["x" * 140_000]}, {"env": {"A": "x" * 140_000}}], ids=["args", "env"])
def test_an_argument_that_linux_refuses(tmp_path, spec):
    assert "136 KiB, and Linux limits an argument or variable to 128" in refusal(tmp_path, **spec)
