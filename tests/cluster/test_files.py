"""`cp`, `ls`, `rm`, `results`, `push` and `delete`, with directories for volumes."""

import contextlib
import io
import json
import os
import random
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from click.testing import CliRunner

from launcher.source import await_source, unpack_source
from tests.cluster.recorded import Recorded
from tests.function.runs import Rendered, render, with_function, write_files
from tests.support import contents_of
from torchgang import cli, package
from torchgang.cluster.actions import files, transfer
from torchgang.cluster.actions.code_changes import code_changes
from torchgang.cluster.actions.helper_pod import output_of
from torchgang.cluster.actions.submit import revisions_in
from torchgang.cluster.diagnose.fit import never_fits
from torchgang.cluster.model.revisions import find
from torchgang.commands.shared import cluster_options
from torchgang.errors import InputError
from torchgang.render import render_request
from torchgang.render.sendable import render_sendable
from torchgang_gang.exits import Exit
from torchgang_runtime.log import Log


def test_the_runs_own_pvc_is_found_behind_a_sidecar():
    job = package.read("base/job.yaml")
    pod = job["spec"]["template"]["spec"]
    # Where a Kustomize patch puts it.
    pod["containers"].insert(0, {"name": "sidecar"})
    next(each for each in pod["volumes"] if each["name"] == "output")["persistentVolumeClaim"]["claimName"] = "mine"
    pvcs = [
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}}
        for name in ("mine", "torchgang-output")
    ]
    cluster = Recorded([job, *pvcs])

    assert output_of(cluster, find(cluster, "job/train"), None).volume["persistentVolumeClaim"]["claimName"] == "mine"


class Here(Recorded):
    """Runs on this machine what would run in a helper pod."""

    def __init__(self, directory):
        self.data, self.output = directory / "volumes/data", directory / "volumes/output"
        for volume in (self.data, self.output):
            volume.mkdir(parents=True)
        super().__init__([package.read(f"base/{role}-claim.yaml") for role in ("data", "output")])
        self.resources |= {"jobs.batch", "configmaps"}

    def add(self, objects, outcome=None):
        objects.job["metadata"]["uid"] = objects.revision
        objects.job["status"] = {"conditions": [{"type": outcome, "status": "True"}] if outcome else []}
        self.objects += objects
        return objects

    def start(self, *arguments, stdin=None, stderr=None):
        words = [each.replace("/torchgang/", f"{self.data.parent}/") for each in arguments]
        command = [sys.executable, *words[words.index("python3") + 1 :]]
        return subprocess.Popen(command, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr)

    def __call__(self, *arguments, answer=None):
        done = CliRunner().invoke(cli.torchgang, list(map(str, arguments)), input=answer and Terminal(answer))
        if done.exit_code:
            assert isinstance(done.exception, InputError | SystemExit), done.exc_info
            raise InputError(f"{done.output}{done.exception}")
        return done.output


class Terminal(io.BytesIO):
    def isatty(self):
        return True


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    here = Here(tmp_path)
    monkeypatch.setattr(files, "helper_pod", lambda *_, **__: contextlib.nullcontext("pod"))
    monkeypatch.setattr(cluster_options, "Kubectl", lambda **_: here)
    monkeypatch.setattr(cluster_options.signal, "signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    return here


def names_below(directory):
    return sorted(path.as_posix() for path in contents_of(directory))


def test_a_directory_arrives_whole_both_ways(tmp_path, cluster):
    write_files(
        source := tmp_path / "set", {"é x/empty": "", "weights": bytes(range(256)) * 5000, "a\nb": "", "go": ""}
    )
    (source / "same").hardlink_to(source / "weights")
    (source / "latest").symlink_to("weights")
    (source / "void").mkdir()
    (source / "go").chmod(0o700)
    expected = contents_of(source)
    (source / "loop").symlink_to("..")
    (source / "broken").symlink_to("absent")

    said = cluster("cp", "set", "data:new/place")
    cluster("cp", "data:new/place", "back")

    assert "no plain file: new/place/broken, new/place/loop\nCopied 6 files, 3.7 MiB, to data:new/place." in said
    assert contents_of(cluster.data / "new/place") == contents_of(tmp_path / "back") == expected
    assert (tmp_path / "back/void").is_dir()
    assert os.access(tmp_path / "back/go", os.X_OK)
    assert [line[30:] for line in cluster("ls", "data:new/place").splitlines()][:2] == ["'a\\nb'", "go"]
    listed = json.loads(cluster("ls", "-R", "data:", "-o", "json"))["entries"]
    assert {each["name"]: each["size"] for each in listed}["new/place/weights"] == 1_280_000


@pytest.mark.parametrize(
    ("words", "arrived"),
    [
        ("d/a there", ["there/a"]),
        ("d/a renamed", ["renamed"]),
        ("d/a new/", ["new/a"]),
        ("d there", ["there/d/a", "there/d/e/b"]),
        ("d/. there", ["there/a", "there/e/b"]),
        ("d/a d/e new", ["new/a", "new/e/b"]),
    ],
)
def test_the_target_is_read_as_cp_reads_it(tmp_path, cluster, monkeypatch, words, arrived):
    *sources, target = words.split()
    for side in (tmp_path / "here", cluster.data):
        write_files(side, {"d/a": "", "d/e/b": "", "there/old": ""})
    monkeypatch.chdir(tmp_path / "here")

    cluster("cp", *sources, f"data:{target}")
    cluster("cp", *(f"data:{each}" for each in sources), target)

    assert names_below(cluster.data) == names_below(Path()) == sorted(["d/a", "d/e/b", "there/old", *arrived])


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("cp absent data:", "no file or directory absent on this machine"),
        ("cp d dta:x", "no volume dta. Did you mean data?"),
        ("cp d e", "one side must be on this machine"),
        ("cp d data:../x", "Spell out the path"),
        ("cp d/. data:d", "d/a is a directory, and a file cannot replace it"),
        ("cp data:d/. d", "d/a is a file, and a directory cannot replace it"),
        ("cp data:d/aa/x .", "the data volume has no d/aa. Beside it are: a, z."),
        ("cp d data: --claim other", "To create it as a run would, add --platform"),
        ("ls d", "d names no volume"),
        ("rm data:d", "Add --yes"),
        ("rm -y data:/.", "data: is the whole volume"),
        ("rm -y data:d data:e", "the data volume has no e."),
    ],
)
def test_a_wrong_path_is_refused_and_changes_nothing(tmp_path, cluster, words, said):
    write_files(tmp_path, {"d/0": "new", "d/a": "", "volumes/data/d/a/b": "", "volumes/data/d/z": ""})
    before = sorted(tmp_path.rglob("*"))

    with pytest.raises(InputError) as raised:
        cluster(*words.split())

    assert said in str(raised.value)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("can_rename", [True, False])
def test_a_stream_that_is_cut_anywhere_leaves_what_was_there(tmp_path, monkeypatch, can_rename):
    write_files(tmp_path, {"from/a": "new", "from/d/b": "new", "to/a": "old"})
    transfer.send([(tmp_path / "from", "")], stream := io.BytesIO(), transfer.FileChoice(), lambda *_: None)
    if not can_rename:
        monkeypatch.setattr(Path, "replace", lambda *_: os.close(-1))

    def receive(content):
        return transfer.receive(io.BytesIO(content), tmp_path / "to/.arriving", lambda *_: None)

    for length in range(stream.tell()):
        with pytest.raises(transfer.TransferError, match="cut short"):
            receive(stream.getvalue()[:length])
    with pytest.raises(transfer.TransferError, match="outside the directory"):
        receive(stream.getvalue().replace(b'"d/b"', b'"d/../../b"'))
    assert [(path.name, path.read_text()) for path in (tmp_path / "to").iterdir()] == [("a", "old")]
    assert receive(stream.getvalue()).files == 2
    assert contents_of(tmp_path / "to") == contents_of(tmp_path / "from")


def test_rm_asks_and_spares_what_a_run_uses(tmp_path, cluster):
    cluster.add(render(tmp_path, experiment="done"), "Complete")
    live = cluster.add(render(tmp_path, experiment="live", requirements=["six"], initFrom="pre/a"))
    write_files(cluster.output, {"demo/done/a": "abc", "demo/live/b": "", ".packages/c": "", "pre/a/d": ""})
    (cluster.output / "alias").symlink_to("demo")

    for path in ("demo", "demo/live", "demo/live/b", "alias/live", ".packages", "pre"):
        with pytest.raises(InputError, match=f"in use by {live.revision}"):
            cluster("rm", "--yes", f"output:{path}")
    with pytest.raises(InputError, match=r"output:demo/done: 1 file, 3 B\nRemove for good\?"):
        cluster("rm", "output:demo/done", answer=b"n\n")
    assert len(names_below(cluster.output)) == 4
    cluster("rm", "output:demo/done", "output:alias", answer=b"y\n")

    assert names_below(cluster.output) == [".packages/c", "demo/live/b", "pre/a/d"]


def test_results_leaves_out_packages_code_and_on_request_everyones_checkpoints(tmp_path, cluster):
    cluster.add(render(tmp_path, command=["sh"], resume={"checkpoint": "out/st[a]te-*.pt"}), "Complete")
    checkpoints = ["checkpoints/step-1/state.pt", "model/checkpoint-20/optimizer.pt", "version_0/last.ckpt"]
    checkpoints += ["working-folder/out/ckpt.pt", "timm/checkpoint-3.pth.tar", "global_step9/0.pt", "out/state-1.pt"]
    checkpoints += [".generations/1.json", ".generations/1.ended", ".generations/1.status-1"]
    results = [".generations/finished", ".generations/1.status-0"]
    results += ["model/adapter_model.safetensors", "model.pt", "checkpoint.log", "out/state-1/final.pt"]
    write_files(cluster.output / "demo/checkpoint-1", dict.fromkeys(checkpoints + results, ""))
    write_files(cluster.output / "demo", {".packages/a/b.py": "", ".code/c.json": ""})

    cluster("results", "demo", "--output-dir", "all")
    cluster("results", "demo", "--output-dir", "few", "--no-checkpoints")
    cluster("results", "demo", "--output-dir", "one", "--no-checkpoints", "--experiment", "checkpoint-1")

    assert names_below(tmp_path / "all/demo") == sorted(f"checkpoint-1/{name}" for name in checkpoints + results)
    assert names_below(tmp_path / "few/demo/checkpoint-1") == sorted(results)
    assert contents_of(tmp_path / "one") == contents_of(tmp_path / "few")


def test_results_tells_experiments_apart_by_their_params_or_else_their_command(cluster):
    for name, params in {"a": {"lr": 1}, "b": {}}.items():
        about = {"params": params, "command": ["torchrun", "train.py", "--lr", "3"]}
        write_files(cluster.output / "demo" / name, {"experiment.json": json.dumps(about)})

    assert '  a: {"lr": 1}\n  b: torchrun train.py --lr 3\n' in cluster("results", "demo")


def test_delete_chooses_by_name_by_state_and_by_experiment(tmp_path, cluster):
    outcomes = {"good": "Complete", "bad": "Failed", "live": None, "stopped": None, "synced": "Complete"}
    runs = {name: cluster.add(render(tmp_path, {"name": name}), outcome) for name, outcome in outcomes.items()}
    runs["stopped"].job["spec"]["suspend"] = True
    runs["synced"].job["metadata"]["labels"]["kustomize.toolkit.fluxcd.io/name"] = "runs"
    trial = cluster.add(render(tmp_path, {"name": "live"}, experiment="trial"), "Complete")
    write_files(cluster.output, {"live/trial/a": "", "live/other/b": "", "good/x/c": "", "bad/x/d": ""})

    def deleted(*words):
        return [line.split("/")[1][:-19] for line in cluster("delete", *words).splitlines() if line.startswith("job")]

    for words in (["good", "typo"], ["good", "synced"], ["good", "--all"], ["live", "--purge", "-y", "--experiment=x"]):
        with pytest.raises(InputError):
            deleted(*words)
    assert cluster.changes == []
    assert deleted("bad", "live") == ["bad", "live", "live"]
    assert sorted(deleted("--all")) == ["bad", "good", "live", "live", "stopped"]
    said = cluster("delete", "live", "--purge", "--yes", "--experiment", "trial")
    assert said.splitlines()[:2] == [f"job.batch/{trial.revision} deleted", "Its 1 other object is deleted."]
    assert sorted(deleted("--finished", "--purge", "--yes")) == ["bad", "good"]
    assert names_below(cluster.output) == ["live/other/b"]


def test_the_files_of_a_deleted_run_stay_its_owners_until_they_are_removed(tmp_path, cluster, monkeypatch):
    monkeypatch.setenv("TORCHGANG_OWNER", "bob")
    owners = {"work": "ann", "notes": "ann", "mine": "bob"}
    cluster.objects[1]["metadata"]["annotations"] = {f"owners.torchgang.dev/{run}": who for run, who in owners.items()}
    write_files(cluster.output, {f"{run}/{name}/experiment.json": "{}" for run in owners for name in "ab"})
    (cluster.output / "alias").symlink_to("work")

    for words in ("delete --purge work", "delete --purge work --experiment a", "rm output:work/a", "rm output:alias/a"):
        with pytest.raises(InputError, match="work on the output volume belongs to ann, and you are bob"):
            cluster(*words.split(), "--yes")
    write_files(here := tmp_path / "here", {"work/a/experiment.json": "lost"})
    for source, target in [("work/a/experiment.json", "work/a/"), ("work", ""), (".", ""), ("work/.", "alias")]:
        with pytest.raises(InputError, match=r"belongs to ann, and you are bob\. To write to it"):
            cluster("cp", f"{here}/{source}", f"output:{target}")
    assert (cluster.output / "work/a/experiment.json").read_text() == "{}"
    cluster("cp", f"{here}/work/.", "output:mine")
    cluster("cp", f"{here}/work", "output:", "--any-owner")
    assert {(cluster.output / run / "a/experiment.json").read_text() for run in ("work", "mine")} == {"lost"}
    (cluster.output / "alias").unlink()
    assert "`torchgang delete --purge mine -n default`" in cluster("delete", "--all", "--purge", "--yes")
    cluster("delete", "--purge", "work", "--experiment", "a", "--any-owner", "--yes")
    assert (len(names_below(cluster.output)), cluster.changes) == (5, [])

    cluster("delete", "--purge", "mine", "--yes")
    cluster("rm", "output:notes", "--any-owner", "--yes")
    assert re.findall(r'dev/(\w+)": null', " ".join(cluster.changes)) == ["mine", "notes"]


def test_delete_takes_what_kubectl_has_left_of_a_run_and_keeps_its_files(tmp_path, cluster):
    cluster.objects += [each for each in render(tmp_path) if each["kind"] not in ("Job", "PersistentVolumeClaim")]
    write_files(cluster.output, {"demo/a/model.pt": ""})
    with pytest.raises(InputError, match="there is no run other"):
        cluster("delete", "other")
    assert "no old revision" not in cluster("delete", "demo")
    assert "service/demo-" in " ".join(cluster.changes) and names_below(cluster.output) == ["demo/a/model.pt"]


def test_results_lists_no_experiment_that_only_this_machine_has(tmp_path, cluster):
    write_files(cluster.output, {"demo/there/experiment.json": '{"params": {"lr": 1}}'})
    write_files(tmp_path / "copy", {"demo/local/experiment.json": '{"params": {"lr": 2}}'})
    said = cluster("results", "demo", "--output-dir", str(tmp_path / "copy"))
    assert re.findall(r'(\w+): \{"lr', said) == ["there"]


def test_a_sweep_has_finished_only_when_none_of_its_trials_is_stopped(tmp_path, cluster):
    cluster.objects += (trials := render(tmp_path, sweep={"params.lr": [0.1, 0.2]}))
    first, last = (each for each in trials if each["kind"] == "Job")
    for job in (first, last):
        job["metadata"]["uid"] = job["metadata"]["name"]
    first["spec"]["suspend"], last["status"] = True, {"conditions": [{"type": "Complete", "status": "True"}]}
    first["metadata"]["creationTimestamp"], last["metadata"]["creationTimestamp"] = (
        f"2026-01-0{day}T00:00:00Z" for day in "12"
    )

    assert "no finished run" in cluster("delete", "--finished")
    first["spec"]["suspend"], first["status"] = False, last["status"]
    assert cluster("delete", "--finished").count("job") == 2


def test_large_code_is_sent_once_and_then_only_where_it_has_changed(tmp_path, cluster):
    noise = random.Random(0).randbytes(3_300_000)
    write_files(src := tmp_path / "src", {"train.py": "", "w.bin": noise, "a/go": "", "a.py": "", "notes": ""})
    (src / "a/go").chmod(0o700)
    (src / "link").symlink_to("a")
    first = cluster.add(render(tmp_path, code={"dir": "src"}))

    def unpacked(rendered):
        shutil.rmtree(code := tmp_path / "code", ignore_errors=True)
        env = {"TORCHGANG_OUTPUT_DIR": str(cluster.output / "demo/any"), "TORCHGANG_CODE_DIR": str(code)}
        env["TORCHGANG_SOURCE_DIGEST"] = rendered.env["TORCHGANG_SOURCE_DIGEST"]
        await_source(env, 0, Log())
        unpack_source(env)
        return contents_of(code)

    assert first.role("code") == []
    with pytest.raises(Exit, match="Send it with `torchgang push`"):
        unpacked(first)
    assert "Sent 3.1 MiB" in cluster("push", with_function(tmp_path, "local"))
    assert "has this code already" in cluster("push", "run.yaml")
    assert unpacked(first) == contents_of(src)

    write_files(src, {"train.py": "1", "new.md": ""})
    (src / "notes").unlink()
    objects, large_code, _ = render_sendable(partial(render_request, tmp_path / "run.yaml"), [])
    second = Rendered(objects)
    changes = code_changes(cluster, find(cluster, "demo"), second, large_code, may_start_pod=True)
    assert changes == "train.py (changed), new.md (new), notes (removed)"
    before = set(cluster.output.glob("demo/.code/*"))
    cluster("push", "run.yaml")
    sent = set(cluster.output.glob("demo/.code/*")) - before
    assert 0 < sum(path.stat().st_size for path in sent) < 2000
    assert unpacked(second) == contents_of(src)

    damaged, *_ = sorted(path for path in sent if path.suffix == ".gz")
    damaged.write_bytes(min((path for path in before if path.suffix == ".gz"), key=os.path.getsize).read_bytes())
    with pytest.raises(Exit, match=r"not those that were rendered\. Send it again with `torchgang push --force`"):
        unpacked(second)
    cluster("push", "run.yaml", "--force")
    assert unpacked(second) == contents_of(src)


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"nodes": 2}, None),
        ({"nodes": 3}, "too-few-nodes"),
        ({"nodes": 3, "minNodes": 2}, None),
        ({"nodes": 1, "gpu": {"count": 2}}, "node-too-small"),
        ({"nodes": 3, "kueue": {"multiKueue": True}}, None),
    ],
)
def test_a_gang_that_can_never_fit_is_noticed_before_it_is_applied(tmp_path, spec, reason):
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"labels": {"kubernetes.io/os": "linux"}}}
    node["status"] = {"allocatable": {"cpu": "64", "memory": "1Ti", "nvidia.com/gpu": "1"}}
    (revision,) = revisions_in(render(tmp_path, **{"gpu": {"count": 1}} | spec))

    assert getattr(never_fits([node, node], revision), "reason", None) == reason
    assert never_fits(None, revision) is None
