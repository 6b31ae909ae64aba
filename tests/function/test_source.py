"""The user's own code: which files travel, how, and what arrives."""

import os
import random
import subprocess

import pytest

from launcher.source import unpack_source
from tests.function.runs import refusal, render, run_program, write_files, write_run
from tests.support import contents_of
from torchgang.render.validate import applied_size
from torchgang_gang.exits import Exit

CODE = {"dir": "src"}


def noise(size):
    return random.Random(0).randbytes(size)


def unpacked(rendered, directory, **env):
    write_files(directory / "parts", rendered.parts)
    (directory / "code").mkdir()
    unpack_source(
        {"TORCHGANG_SOURCE_DIR": str(directory / "parts"), "TORCHGANG_CODE_DIR": str(directory / "code"), **env}
    )
    return directory / "code"


def test_directories_binary_files_modes_and_links_survive(tmp_path, src):
    files = {"a/b/é 1.bin": noise(600_000), "go.sh": "echo $$ ${X}\r\n", "empty.yaml": "", f"{'n' * 200}/x": "x"}
    write_files(src, files)
    (src / "go.sh").chmod(0o700)
    (src / "a/link").symlink_to(src / "go.sh")

    rendered = render(tmp_path, code=CODE)
    code = unpacked(rendered, tmp_path)

    assert contents_of(code) == contents_of(src)
    assert [(code / name).stat().st_mode & 0o777 for name in ("go.sh", "train.py")] == [0o755, 0o644]
    assert str((code / "a/link").readlink()) == "../go.sh"
    mounted = [source["configMap"]["name"] for source in rendered.volumes["source"]["projected"]["sources"]]
    assert mounted == [config_map["metadata"]["name"] for config_map in rendered.role("code")]
    assert len(mounted) == 4


def test_the_largest_directory_still_fits_a_client_side_apply(tmp_path, src):
    write_files(src, {"big": noise(3_100_000)})

    rendered = render(tmp_path, {"name": "n" * 253}, code=CODE)

    assert 240 * 1024 < max(map(applied_size, rendered)) < 250 * 1024
    assert contents_of(unpacked(rendered, tmp_path)) == contents_of(src)


def test_a_missing_part_is_noticed_in_the_pod(tmp_path, src):
    write_files(src, {"big": noise(400_000)})
    rendered = render(tmp_path, code=CODE)
    rendered.remove(rendered.role("code")[1])

    with pytest.raises(Exit, match="cannot unpack the source") as raised:
        unpacked(rendered, tmp_path)
    assert raised.value.ending.status == 78


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (
            {"results/a": 120 * 2**20, "results/b/c": 30 * 2**20, "w.pt": 51 * 2**20},
            "more than 200 MiB. Its largest parts are results/ (2 files, 150.0 MiB), w.pt (51.0 MiB), train.py",
        ),
        (
            {"big": 9000} | {f"d/{n}": 0 for n in range(60)},
            "more than 50 files. Its largest parts are d/ (50 files, 0 B)",
        ),
    ],
)
def test_too_much_is_refused_with_the_largest_parts_and_the_way_out(tmp_path, src, files, said, monkeypatch):
    monkeypatch.setattr("torchgang.source.tree.MAX_FILES", 50)
    write_files(src, dict.fromkeys(files, ""))
    for name, size in files.items():
        os.truncate(src / name, size)

    message = refusal(tmp_path, code=CODE)

    assert said in message
    assert "into the image or onto a volume" in message


def test_gitignore_is_read_as_git_reads_it(tmp_path, src):
    names = ["a.log", "keep.log", "out/x", "sub/out/x", "sub/b.log", "sub/c.txt", "c.txt", "top.bin", "cache/keep.log"]
    write_files(src, dict.fromkeys(names, ""))
    write_files(tmp_path, {".gitignore": "*.bin\ncache/\n"})
    write_files(src, {".gitignore": "*.log\r\n!keep.log\r\n/out\r\n", "sub/.gitignore": "!b.log\n*.txt\nbad\\\n"})
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    listing = ["git", "ls-files", "--others", "--exclude-per-directory=.gitignore"]
    by_git = subprocess.run(listing, cwd=src, capture_output=True, text=True, check=True).stdout.split()

    sent = render(tmp_path, code=CODE).sent

    assert sent == sorted(by_git)
    assert [name for name in names if name in sent] == ["keep.log", "sub/out/x", "sub/b.log", "c.txt"]


def test_include_and_exclude_overrule_gitignore(tmp_path, src):
    write_files(src, {".gitignore": "gen/\n*.so\n", "gen/a.py": "", "gen/b.py": "", "c.so": "", "docs/d.md": ""})

    sent = render(tmp_path, code=CODE | {"include": ["gen/a.py", "*.so"], "exclude": ["docs", ".gitignore"]}).sent

    assert sent == ["c.so", "gen/a.py", "train.py"]


def test_litter_and_the_run_itself_are_not_code(src):
    first = render(src, code={"dir": "."})
    write_files(src, {"__pycache__/t.pyc": "", "env/pyvenv.cfg": "", ".git/HEAD": "", "kustomization.yaml": ""})
    write_run(src, code={"dir": "."}, nodes=3)
    with (src / "out.yaml").open("wb") as out:
        run_program("sh", "-c", "torchgang render run.yaml > out.yaml", cwd=src, check=True)
        assert out.seek(0, 2) > 0

    assert first.experiment in (src / "out.yaml").read_text()
    assert render(src, code={"dir": "."}).sent == ["train.py"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".env", "A=b"),
        ("deep/id_ed25519", ""),
        (".aws/credentials", ""),
        ("account.json", '{"private_key": "-----BEGIN ' + "PRIVATE KEY-----\\n" + "A" * 64),
        ("hub.py", f"TOKEN = 'hf_{'a' * 34}'"),
    ],
)
def test_a_credential_travels_only_when_listed(tmp_path, src, name, content):
    write_files(src, {name: content})

    assert f"{name} looks like it holds a credential" in refusal(tmp_path, code=CODE)
    assert name in render(tmp_path, code=CODE | {"include": [name]}).sent


def test_what_only_resembles_a_credential_travels(tmp_path, src):
    names = [".env.example", "credentials.py", "credentials/__init__.py", "id_rsa.pub", "tokenizer.json"]
    write_files(src, dict.fromkeys(names, "-----BEGIN CERTIFICATE-----\n" + "A" * 64))

    assert set(names) < set(render(tmp_path, code=CODE).sent)


def test_a_link_out_of_the_directory_is_copied_only_when_listed(tmp_path, src):
    write_files(tmp_path, {"common/util.py": "shared"})
    (src / "common").symlink_to("../common")

    assert "The link common leaves the directory." in refusal(tmp_path, code=CODE)
    code = unpacked(render(tmp_path, code=CODE | {"include": ["common"]}), tmp_path)
    assert (code / "common/util.py").read_text() == "shared"
    assert not (code / "common").is_symlink()


@pytest.mark.parametrize(
    ("target", "said"), [("absent", "leads nowhere"), ("..", "leads to a directory that holds it")]
)
def test_a_link_that_cannot_be_copied_is_refused_even_when_listed(tmp_path, src, target, said):
    (src / "link").symlink_to(target)

    assert said in refusal(tmp_path, code=CODE | {"include": ["link"]})


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"code": {"dir": "absent"}}, "There is no directory"),
        ({"code": CODE | {"entrypoint": "trian.py"}}, "Did you mean train.py?"),
        ({"code": CODE | {"exclude": ["*.py"]}}, "train.py is ignored or excluded."),
        ({"code": CODE | {"exclude": ["bad\\"]}}, "as in .gitignore"),
        ({"code": CODE | {"include": ["[z-a]"]}}, "bad character range z-a"),
        ({"code": CODE, "workingDir": "absent"}, "code.dir has no files in absent."),
        ({"code": {"entrypoint": "mine.py"}}, "Nothing brings mine.py into the pod."),
        ({"workingDir": "app"}, "is not an absolute path"),
    ],
)
def test_code_that_would_not_start_is_refused(tmp_path, src, spec, said):
    assert said in refusal(tmp_path, **spec)


def test_our_trainers_params_do_not_reach_the_users_script(tmp_path, src):
    assert render(tmp_path, code=CODE, params={"lr": 1}).params == {"lr": "1"}
    assert render(tmp_path, code=CODE, params={"device": "cpu"}).params == {"device": "cpu"}
    assert render(tmp_path, params={"lr": 1}).params == {"lr": "1", "dataset": "cifar10", "device": "cpu"}


@pytest.mark.parametrize(
    ("spec", "args", "working_dir"),
    [
        ({"image": "mine", "code": {"entrypoint": "train.py"}}, ["torchrun", "train.py"], None),
        ({"image": "mine", "command": ["python", "-m", "x"], "args": ["-v"]}, ["python", "-m", "x", "-v"], None),
        ({"workingDir": "/torchgang/data/src"}, ["torchrun", "train.py"], "/torchgang/data/src"),
        ({"code": {"entrypoint": "/torchgang/data/a.py"}}, ["torchrun", "/torchgang/data/a.py"], "/torchgang/code"),
    ],
)
def test_code_in_the_image_or_on_a_volume_leaves_our_trainer_out(tmp_path, spec, args, working_dir):
    rendered = render(tmp_path, **spec)

    assert (rendered.container["args"], rendered.container.get("workingDir")) == (args, working_dir)
    assert (rendered.role("code"), rendered.params) == ([], {})
    assert rendered.volumes["code"] == {"name": "code", "emptyDir": {}}


@pytest.mark.parametrize("spec", [{"image": "mirror/pytorch"}, {"command": ["sh", "-c", "exec torchrun train.py"]}])
def test_our_trainer_stays_under_another_image_or_command(tmp_path, spec):
    assert "train.py" in render(tmp_path, **spec).role("code")[0]["data"]
