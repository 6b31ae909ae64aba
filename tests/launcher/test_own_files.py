"""A script that knows nothing of us: the files beside its code, and its own resume flag."""

import json
import sys
import zipfile

import pytest

from tests.launcher.steering import WORKER, finish, order, shipping, wait_for_training
from tests.pods import Pods
from tests.support import contents_of, wait_until
from torchgang_workers.resume import ScriptCheckpoints
from torchgang_workers.whole_files import Writes, is_whole_by_format, version_of

LISTS = "print('finds', sorted((p.name, p.read_text()) for p in Path().glob('*.*'))); stuck_in_a_collective()"
WRITES = "Path('whole.json').write_text('[1]'); half = open('half.pt', 'w'); half.write('wei'); half.flush()"


def resuming(pattern):
    return {"TORCHGANG_RESUME": json.dumps({"checkpoint": pattern, "args": ["--resume", "{{checkpoint}}"]})}


def start_each(pods, *indexes):
    """Each pod has a code directory of its own, as in a cluster."""
    for index in indexes:
        (own := pods.directory / f"own-{len(pods.all)}").mkdir()
        pods.start(index, **shipping(own))
    return pods


@pytest.mark.parametrize("ending", ["eviction", "crash", "sudden death"])
def test_what_rank_0_wrote_beside_its_code_is_whole_or_absent_in_every_pod(tmp_path, ending):
    with Pods(tmp_path, 2, WORKER) as pods:
        then = (
            "\nwhile not (orders / 'go').exists(): time.sleep(0.05)\nos.abort()"
            if ending == "crash"
            else "; stuck_in_a_collective()"
        )
        order(pods, "do-0-in-1", f"{WRITES}; print('written'){then}")
        order(pods, "do-1-in-1", "Path('other.pt').write_text('its own'); print('written'); stuck_in_a_collective()")
        for rank in (0, 1):
            order(pods, f"do-{rank}-in-2", LISTS)
        for pod in start_each(pods, 0, 1).all:
            pod.wait_for("written")
        order(pods, "go")
        if ending == "eviction":
            pods[0].evict()
        elif ending == "sudden death":
            wait_until((pods.output / "working-folder/whole.json").exists, "the copy")
            pods[0].kill()
        if ending != "crash":
            start_each(pods, 0)
        pods[0].wait_for("finds [('whole.json', '[1]')]")
        pods[1].wait_for("finds [('other.pt', 'its own'), ('whole.json', '[1]')]")
    assert [str(name) for name in contents_of(pods.output / "working-folder")] == ["whole.json"]


def test_the_resume_flag_names_the_newest_whole_checkpoint_on_every_pod(tmp_path):
    with Pods(tmp_path, 2, WORKER, **resuming("*.pt")) as pods:
        saves = "(output / '1.pt').write_text('a'); time.sleep(0.1); (output / '2.pt').write_text('b'); time.sleep(0.1)"
        torn = "half = open(output / '3.pt', 'w'); half.write('c'); half.flush()"
        order(pods, "do-0-in-1", f"print(sys.argv[1:]); {saves}; {torn}; print('written'); stuck_in_a_collective()")
        for rank in (0, 1):
            order(pods, f"do-{rank}-in-2", "print(sys.argv[1:]); stuck_in_a_collective()")
        pods.start()[0].wait_for("\n[]\nwritten")
        pods[0].evict()
        for pod in pods.start(0).current.values():
            pod.wait_for(str(["--resume", f"{pods.output}/2.pt"]))
    assert "not resumed from, as it may be unfinished: 3.pt" in pods[0].log


@pytest.mark.parametrize(("content", "advances"), [("generation", True), ("'the same'", False)])
def test_only_a_checkpoint_with_new_content_refills_the_crash_budget(tmp_path, content, advances):
    with Pods(tmp_path, 1, WORKER, TORCHGANG_MAX_RESTARTS=1, **resuming("last.pt")) as pods:
        for generation in (1, 2, 3):
            order(pods, f"do-0-in-{generation}", f"(output / 'last.pt').write_text({content}); 1 / 0")
        if advances:
            wait_for_training(pods.start(), 4)
            finish(pods)
        else:
            assert (pods.start().wait(), pods[0].last_words.generation) == ([70], 2)


def test_after_a_sudden_death_a_checkpoint_is_judged_by_its_format(tmp_path):
    checkpoints = ScriptCheckpoints("*.ckpt", tmp_path, None)
    checkpoints.begin_watching()
    with zipfile.ZipFile(tmp_path / "1.ckpt", "w") as archive:
        archive.writestr("data", "x" * 5000)
    (tmp_path / "2.ckpt").write_bytes((tmp_path / "1.ckpt").read_bytes()[:3000])
    (tmp_path / "3.ckpt").write_text("of no known format")
    assert ScriptCheckpoints("*.ckpt", tmp_path, None).choose(2) == ("1.ckpt", ("2.ckpt", "3.ckpt"))


@pytest.mark.parametrize("by_exception", [True, False])
def test_a_file_that_was_open_just_before_an_exception_is_not_whole(tmp_path, by_exception):
    (file := tmp_path / "model.pkl").write_text("wei")
    writes = Writes()
    writes.note_open(writes.now(), 0, {str(file.resolve())}, is_valid=True, interrupts=False)
    writes.note_orderly_end(by_exception=by_exception)
    assert writes.is_whole(file, version_of(file)) is not by_exception


def test_a_safetensors_file_is_whole_only_at_its_full_length(tmp_path):
    import numpy as np
    from safetensors.numpy import save

    content, file = save({"a": np.zeros(9), "b": np.ones(3)}, {"format": "np"}), tmp_path / "model.safetensors"
    lengths = [
        length for length in range(len(content) + 1) if file.write_bytes(content[:length]) and is_whole_by_format(file)
    ]
    assert lengths == [len(content)]


def test_placeholders_are_filled_once_in_arguments_and_variables(tmp_path):
    code = "import os, sys; print(sys.argv[1:], os.environ['OUT'])"
    command = [sys.executable, "-c", code, "{{data_dir}}", "{{params.lr}}", "{{params.note}}"]
    params = {"lr": 0.5, "note": "{{data_dir}}"}
    with Pods(tmp_path, 1, command, params=params, OUT="{{output_dir}}/{{node_rank}}") as pods:
        assert pods.start().wait() == [0]
    assert f"{[str(tmp_path), '0.5', '{{data_dir}}']} {pods.output}/0" in pods[0].log


def test_an_unknown_param_ends_the_pod_before_anything_runs(tmp_path):
    with Pods(tmp_path, 1, ["echo", "{{params.rate}}"], params={"lr": 1}) as pods:
        assert pods.start().wait() == [78]
    assert pods[0].message == "{{params.rate}} has no value. The params are: lr."
