"""Rendered Runs with the user's own code, run as local pods."""

import json
from pathlib import Path

import pytest

from tests.function.runs import run_program, write_files, write_run
from tests.support import contents_of


def run_locally(path, directory, *arguments):
    done = run_program("torchgang", "local", path, *arguments, cwd=directory, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_a_model_saved_beside_the_code_is_kept_and_the_directory_says_what_was_trained(tmp_path):
    script = "import helper, os, sys; os.mkdir('out'); open('out/model.pt', 'w').write(os.environ['NODE_RANK'])"
    write_files(tmp_path / "src", {"train.py": script, "helper.py": ""})
    path = write_run(tmp_path, code={"dir": "src"}, command=["python3", "train.py"], params={"lr": 0.5})

    run_locally(path, tmp_path)

    (directory,) = tmp_path.glob("output/demo/*")
    kept = [contents_of(directory / name) for name in ("working-folder", "working-folder-1")]
    assert kept == [{Path("out/model.pt"): b"0"}, {Path("out/model.pt"): b"1"}]
    about = json.loads((directory / "experiment.json").read_text())
    assert (about["params"], about["command"]) == ({"lr": 0.5}, ["python3", "train.py"])


NOTE = """\
import json, os, pathlib, time
directory = pathlib.Path(os.environ["TORCHGANG_OUTPUT_DIR"])
print("started", flush=True)
while os.environ["TORCHGANG_GENERATION"] == os.environ.get("WAITS_IN"):
    time.sleep(0.1)
(directory / f"{os.environ['NODE_RANK']}.json").write_text(json.dumps(dict(os.environ)))
"""


def notes_in(directory):
    return [json.loads(file.read_text()) for file in sorted(directory.glob("output/demo/*/?.json"))]


@pytest.mark.parametrize("api", ["job", "jobset", "volcanojob", "trainjob"])
def test_groups_rendezvous_under_every_api(tmp_path, src, api):
    write_files(src, {"note.py": NOTE})
    groups = [{"name": "b", "nodes": 2, "processesPerNode": 3}, {"name": "a", "nodes": 1}]

    run_locally(
        write_run(tmp_path, api=api, groups=groups, code={"dir": "src"}, command=["python", "note.py"]), tmp_path
    )

    seen = [(env["NODE_RANK"], env["NPROC_PER_NODE"], env["WORLD_SIZE"]) for env in notes_in(tmp_path)]
    assert seen == [("0", "3", "7"), ("1", "3", "7"), ("2", "1", "7")]


def test_tf_config_is_right_again_after_volcano_has_restarted_all_pods(tmp_path, src):
    write_files(src, {"train.py": NOTE})
    path = write_run(tmp_path, api="volcanojob", framework="tensorflow", code={"dir": "src"}, env={"WAITS_IN": 1})

    said = run_locally(path, tmp_path, "--drill", "evict")

    first, second = (json.loads(env["TF_CONFIG"]) for env in notes_in(tmp_path))
    assert "all pods are replaced" in said
    assert [first["task"], second["task"]] == [{"type": "worker", "index": 0}, {"type": "worker", "index": 1}]
    assert first["cluster"] == second["cluster"]
    assert len({address for address in first["cluster"]["worker"] if address.startswith("127.0.0.1:")}) == 2
