"""`torchgang render --output-dir`."""

import codecs

import pytest
from click.testing import CliRunner

from tests.function.runs import write_files, write_run
from tests.support import contents_of
from torchgang.commands.render import command
from torchgang.errors import InputError
from torchgang.kube import manifests
from torchgang.render import render_path, rendered_directory


def render(run, directory, *flags):
    result = CliRunner().invoke(command, [str(run), "--output-dir", str(directory), *flags], catch_exceptions=False)
    assert result.exit_code == 0, result.output


def test_the_directory_holds_each_object_once_and_follows_a_change(tmp_path):
    run, directory = write_run(tmp_path), tmp_path / "deploy/demo"
    write_files(directory, {"secret.yaml": "mine", "README.md": "mine"})
    render(run, directory)
    render(run, directory, "--check")

    write_run(tmp_path, params={"lr": 0.5})
    before = contents_of(directory)
    with pytest.raises(InputError, match=r"(?s)is stale.*missing: job-demo-.*obsolete: service-demo-"):
        render(run, directory, "--check")
    assert contents_of(directory) == before

    render(run, directory)
    files = {str(name): content for name, content in contents_of(directory).items()}
    assert (files.pop("secret.yaml"), files.pop("README.md")) == (b"mine", b"mine")
    assert {name: manifests.load(content) for name, content in files.items()} == {
        f"{each['kind'].lower()}-{each['metadata']['name']}.yaml": [each] for each in render_path(run)
    }


def test_an_edit_is_stale_and_windows_line_ends_are_not(tmp_path):
    run, directory = write_run(tmp_path), tmp_path / "out"
    with pytest.raises(InputError, match="missing: job-"):
        render(run, directory, "--check")
    render(run, directory)
    for file in directory.iterdir():
        file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))
    render(run, directory, "--check")

    (job,) = directory.glob("job-*")
    job.write_bytes(job.read_bytes().replace(b"parallelism: 2", b"parallelism: 3"))
    with pytest.raises(InputError, match=f"commit.\n  changed: {job.name}$"):
        render(run, directory, "--check")


def test_neither_another_run_nor_a_file_of_the_users_is_overwritten(tmp_path):
    render(write_run(tmp_path, {"name": "first"}), tmp_path / "taken")
    write_files(tmp_path / "own", {"persistentvolumeclaim-torchgang-data.yaml": "mine"})
    run = write_run(tmp_path, {"name": "second"})
    before = contents_of(tmp_path)

    with pytest.raises(InputError, match="holds the run first"):
        render(run, tmp_path / "taken")
    with pytest.raises(InputError, match="was not written by torchgang"):
        render(run, tmp_path / "own")
    assert contents_of(tmp_path) == before


def test_a_directory_inside_the_code_is_no_change_of_code(tmp_path):
    write_files(tmp_path, {"train.py": ""})
    run = write_run(tmp_path, code={"dir": "."}, api="trainjob", apiAccess=True)
    outside = render_path(run)
    render(run, tmp_path / "deploy")
    assert render_path(run) == outside


def test_any_name_gives_a_file_of_its_own_inside_the_directory():
    objects = [{"kind": "Role", "metadata": {"name": name}} for name in ("../a:b", "../A:b", "x" * 253)]
    assert list(rendered_directory.files_for(objects)) == [
        "role-.._a_b.yaml",
        "role-.._a_b_2.yaml",
        f"role-{'x' * 235}.yaml",
    ]
