"""Real projects: modules, pyproject.toml, uv.lock, and `torchgang run`."""

import json

import pytest
import yaml
from click.testing import CliRunner

from tests.function.runs import refusal, render, render_text, run_program, write_files
from torchgang import cli
from torchgang.commands.shared import cluster_options
from torchgang.source import archive

PYPROJECT = """\
[project]
name = "My_Pack"
dependencies = ["torch==2.5.1", "requests[socks]>=2", "numpy"]
[project.optional-dependencies]
Log_All = ["humanize; os_name == 'posix'", "my-pack[vision]"]
vision = ["torchvision<0.21", "my-pack[log-all]"]
"""
# Laid out as uv 0.13 writes one, less the files' addresses.
LOCK = """\
version = 1
package = [
  {name = "my-pack", version = "1", source = {editable = "."}, dependencies = [
    {name = "torch"}, {name = "requests", extra = ["socks"]}, {name = "helper"},
    {name = "numpy", version = "2.2", marker = "python_full_version < '3.11'"},
    {name = "numpy", version = "2.4", marker = "python_full_version >= '3.11'"},
  ], optional-dependencies.log = [{name = "humanize"}], dev-dependencies.dev = [
    {name = "pytest"}], metadata.requires-dist = [
    {name = "torch"}, {name = "requests"}, {name = "numpy"}]},
  {name = "torch", version = "2.5.1", dependencies = [{name = "nvidia-nccl-cu12"}]},
  {name = "nvidia-nccl-cu12", version = "2"},
  {name = "requests", version = "2.3", dependencies = [{name = "idna"}], optional-dependencies.socks = [
    {name = "pysocks"}]},
  {name = "idna", version = "3", source = {git = "https://git.example/idna?subdirectory=py&tag=v3#abc"}},
  {name = "pysocks", version = "1.7", dependencies = [{name = "requests"}]},
  {name = "helper", version = "1", source = {directory = "libs/helper"}, dependencies = [{name = "torch"}]},
  {name = "numpy", version = "2.2", resolution-markers = ["python_full_version < '3.11'"]},
  {name = "numpy", version = "2.4", resolution-markers = ["python_full_version >= '3.11'"]},
  {name = "humanize", version = "4"},
  {name = "pytest", version = "9"},
]
"""
FILES = {"pyproject.toml": PYPROJECT, "uv.lock": LOCK, "libs/helper/setup.py": ""}
FILES |= {"src/pack/__init__.py": "", "src/pack/train.py": "", "go.sh": ""}
CODE = {"dir": "src", "module": "pack.train"}


@pytest.fixture
def project(src):
    write_files(src, FILES)
    return src


def needs(directory, *requirements):
    return json.loads(render(directory, code=CODE, requirements=requirements).env["TORCHGANG_PROJECT"])


@pytest.mark.parametrize("saved", [PYPROJECT, "\ufeff" + PYPROJECT.replace("\n", "\r\n")])
def test_pyproject_gives_its_dependencies_but_not_its_pytorch(tmp_path, project, saved):
    write_files(project, {"pyproject.toml": saved})

    assert needs(tmp_path, "six", "-r pyproject.toml[log_all]") == {
        "requirements": ["six", "torch", "requests[socks]>=2", "numpy", "humanize; os_name == 'posix'", "torchvision"],
        "constraints": [],
    }


def test_a_lock_pins_all_that_the_project_reaches_apart_from_pytorchs_own(tmp_path, project):
    old, new = "python_full_version < '3.11'", "python_full_version >= '3.11'"

    assert needs(tmp_path, "uv.lock[log]") == {
        "requirements": ["torch", "requests[socks]", "./libs/helper", f"numpy ; {old}", f"numpy ; {new}", "humanize"],
        "constraints": [
            *("humanize==4", "idna @ git+https://git.example/idna@abc#subdirectory=py"),
            *(f"numpy==2.2 ; ({old})", f"numpy==2.4 ; ({new})", "pysocks==1.7", "requests==2.3"),
        ],
    }


@pytest.mark.parametrize(
    ("spec", "files", "said"),
    [
        ({"requirements": ["uv.lock[lg]"]}, {}, "uv.lock has no extra lg. Did you mean log?"),
        ({"requirements": ["uv.lock"]}, {"pyproject.toml": "project.dependencies = ['six']"}, "uv.lock lacks six"),
        ({"requirements": ["uv.lock"]}, {"uv.lock": "<<<<<<< HEAD"}, "uv.lock is not TOML"),
        ({"requirements": ["uv.lock"]}, {".gitignore": "*.lock"}, "list it in code.include"),
        ({"requirements": ["uv.lock"]}, {".gitignore": "libs"}, "needs libs/helper, which is not in code.dir"),
        ({"requirements": ["uv.lock"], "code": None}, {}, "Set code.dir"),
        ({"requirements": ["pyproject.toml"]}, {"pyproject.toml": "[tool.ruff]"}, "has no [project] table"),
        ({"requirements": ["pyproject.toml"]}, {"pyproject.toml": f"{PYPROJECT}[tool.uv.sources.numpy]"}, "uv lock"),
        (
            {"code": CODE | {"module": "pack.trian"}},
            {},
            "no module pack.trian that can be run. Did you mean pack.train?",
        ),
        ({"code": CODE | {"module": "train.py"}}, {}, "use code.entrypoint for a file"),
        ({"code": CODE | {"entrypoint": "train.py"}}, {}, "Keep only one."),
        ({"code": {"dir": "src", "entrypoint": "-m pack.train"}}, {}, "Write code.module: pack.train."),
        ({"code": {"dir": "src", "entrypoint": "go.sh"}}, {}, "Write command: [bash, go.sh]"),
    ],
)
def test_a_project_that_would_not_start_is_refused(tmp_path, project, spec, files, said):
    write_files(project, files)

    assert said in refusal(tmp_path, **{"code": CODE} | spec)


@pytest.mark.parametrize(
    ("index", "env", "warnings"),
    [("pypi.org", {}, 0), ("me:word@own.example", {}, 1), ("own.example", {"PIP_INDEX_URL": "https://own.example"}, 0)],
)
def test_a_package_of_another_index_is_not_silently_taken_from_the_pods(
    tmp_path, project, capsys, index, env, warnings
):
    source = f'version = "2.3", source.registry = "https://{index}/simple"'
    write_files(project, {"uv.lock": LOCK.replace('version = "2.3"', source)})
    render(tmp_path, code=CODE, requirements=["uv.lock"], env=env)

    assert capsys.readouterr().err.count("uv.lock takes requests from own.example, but") == warnings


def test_what_a_run_writes_among_the_users_own_files_is_not_code(tmp_path, src):
    write_files(src, {"data/loader.py": "", "output/old.txt": ""})
    before = render(tmp_path, code={"dir": "src"}).experiment
    written = ["data/.cache/huggingface/hub/model", "output/.packages/1a/2b.done", "output/demo/.code/3c.tar.gz"]
    write_files(src, dict.fromkeys([*written, "output/demo/4d/.generations/1.json", "output/demo/4d/model.pt"], ""))

    assert render(tmp_path, code={"dir": "src"}).experiment == before
    write_files(src, {".code/mine.py": ""})
    assert render(tmp_path, code={"dir": "src"}).experiment != before


def test_a_script_that_does_not_parse_is_named(tmp_path, src, capsys):
    write_files(src, {"train.py": "import os\ndef"})
    render(tmp_path, code={"dir": "src"})

    assert "train.py is not valid in Python" in capsys.readouterr().err


def test_a_module_may_come_with_the_image_and_names_its_own_experiment(tmp_path):
    first, second = (render(tmp_path, image="mine", code={"module": name}, args=["-v"]) for name in ("a.b", "a.c"))

    assert (first.container["args"], first.role("code")) == (["torchrun", "-m", "a.b", "-v"], [])
    assert first.experiment != second.experiment


def test_the_experiments_name_does_not_depend_on_the_way_that_the_code_travels(tmp_path, src, monkeypatch, capsys):
    in_manifests = render(tmp_path, code={"dir": "src"})
    monkeypatch.setattr(archive, "MAX_COMPRESSED_BYTES", 1)
    by_volume = render(tmp_path, code={"dir": "src"})

    assert (len(in_manifests.role("code")), len(by_volume.role("code"))) == (1, 0)
    assert by_volume.experiment == in_manifests.experiment
    assert capsys.readouterr().err.count("torchgang push") == 1


@pytest.fixture
def one_line(project, monkeypatch):
    monkeypatch.chdir(project)
    monkeypatch.setattr(cluster_options.signal, "signal", lambda *_: None)
    return lambda *words: CliRunner().invoke(cli.torchgang, ["run", "--print", *words])


def test_the_printed_run_has_the_flags_and_leaves_the_script_its_words(project, one_line):
    flags = "--nodes 2 --gpus 8 --gpu-type h100 --platform GKE --queue team --name mine --hold 60"
    words = ["--nodes", "3", "-n", "010", "", "null", "--help", "a: #b"]
    printed = one_line(*flags.split(), "--set", "params={lr: 1e-3, tag: '1', off: no}", "./train.py", *words).stdout

    run = yaml.load(printed, yaml.BaseLoader)
    assert run["spec"]["gpu"] == {"count": "8", "type": "h100"}
    assert (run["metadata"], run["spec"]["requirements"]) == ({"name": "mine"}, ["uv.lock"])
    rendered = render_text(project, printed)
    assert rendered.container["args"] == ["torchrun", "train.py", *words]
    assert rendered.params == {"lr": "0.001", "tag": '"1"', "off": "no"}
    assert (rendered.job["spec"]["parallelism"], rendered.env["TORCHGANG_HOLD_SECONDS"]) == (2, "60")
    assert rendered.job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "team"


def test_a_shell_script_runs_in_place_of_torchrun(project, one_line):
    assert render_text(project, one_line("./go.sh", "-x").stdout).container["args"] == ["bash", "go.sh", "-x"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("trian.py", "error: SCRIPT: There is no trian.py in ./. Did you mean train.py?"),
        ("pack.train", "Write -m pack.train."),
        ("../other.py", "is outside this directory"),
        ("python train.py", "Leave out python"),
        ("run.yaml", "use `torchgang submit run.yaml --follow`"),
        ("--nodes 0 train.py", "error: --nodes: 0 is too small."),
        ("--name My_Run train.py", "error: --name: 'My_Run' is not a legal name."),
    ],
)
def test_a_wrong_word_is_refused_in_the_terms_of_the_command(one_line, words, said):
    assert said in str(one_line(*words.split()).exception)


def test_one_line_runs_a_module_of_a_large_project_on_this_machine(project):
    script = "import os, sys, pack; print('got', sys.argv[1:], os.path.getsize('data.bin')); sys.exit(int(sys.argv[2]))"
    write_files(project, {"src/pack/train.py": script, "data.bin": bytes(33 * 2**20)})
    # Plain Python, since torchrun would spend seconds on importing PyTorch.
    flags = "--local --set requirements=null --set framework=tensorflow --set launcher.maxRestarts=0 --hold 600 -m"

    def train(*words):
        return run_program("torchgang", "run", *flags.split(), *words, cwd=project, text=True)

    good, bad = train("pack.train", "--lr", "0"), train("--continue", "pack.train", "--lr", "3")

    assert (good.returncode, bad.returncode) == (0, 1), good.stderr
    assert f"got ['--lr', '0'] {33 * 2**20}" in good.stdout + good.stderr
    assert "got ['--lr', '3']" in bad.stdout + bad.stderr
    assert (
        len(list(project.glob("output/src/*/experiment.json")))
        == len(list(project.glob("output/src/.code/*.json")))
        == 1
    )
