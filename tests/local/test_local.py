"""`torchgang local`, called as a user calls it."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.function.runs import run_program
from tests.support import (
    BIN,
    SCRIPTS,
    TINY,
    contents_of,
    in_own_mounts,
    processes_with,
    put,
    read_summary,
    wait_until,
    write_overlay,
)
from torchgang import package
from torchgang.errors import InputError
from torchgang.local.run import run_locally
from torchgang.local.volumes import LocalStorage, mount_volumes

ONE_POD = [put("/spec/parallelism", 1)]


def local(path, data, output, *options):
    return [BIN / "torchgang", "local", path, "--data-dir", data, "--output-dir", output, *options]


def run(command):
    return run_program("torchgang", *command[1:], text=True)


def own_script(directory, script, **spec):
    """A Run of a script with no torch in it, which starts in a moment."""
    (directory / "src").mkdir()
    shutil.copy(script, directory / "src/main.py") if isinstance(script, os.PathLike) else (
        directory / "src/main.py"
    ).write_text(script)
    spec = {"platform": "local", "code": {"dir": "src"}, "command": ["python3", "main.py"], **spec}
    run_file = {"apiVersion": "torchgang.dev/v1alpha1", "kind": "Run", "metadata": {"name": "mine"}, "spec": spec}
    (directory / "run.yaml").write_text(json.dumps(run_file))
    return local(directory / "run.yaml", directory / "data", directory / "output")


def test_an_overlay_trains_on_two_ranks_and_the_same_command_does_not_train_again(tmp_path, tiny_data):
    command = local(write_overlay(tmp_path / "mine", "local", params=TINY), tiny_data, tmp_path / "my résultats")
    done = run(command)
    assert done.returncode == 0, done.stderr
    summary = read_summary(tmp_path)
    (directory,) = tmp_path.glob("my résultats/train/*")
    assert summary["ranks"] == 2
    assert done.stdout == f"Accuracy: {summary['accuracy']:.2%} after 60 steps\nResults: {directory}\n"
    assert "[pod 0] step 60/60" in done.stderr
    assert "\x1b" not in done.stderr

    before = contents_of(directory)
    again = run(command)
    assert (again.stdout, contents_of(directory)) == (done.stdout, before)
    assert "had already finished" in again.stderr


def test_a_terminal_gets_a_progress_bar(tmp_path):
    script = (
        "import os, time\nfrom torchgang_runtime.progress import ProgressFile\nProgressFile(0, 10).write(7, 0)\n"
        "while not os.path.exists(os.environ['TORCHGANG_DATA_DIR'] + '/finish'): time.sleep(0.05)"
    )
    ours, theirs = pty.openpty()
    with subprocess.Popen(own_script(tmp_path, script), stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        screen = b""
        while not re.search("━.* 7/10", re.sub(r"\x1b\[[\d;]*m", "", screen.decode(errors="replace"))):
            screen += os.read(ours, 4096)
        (tmp_path / "data/finish").touch()
    assert process.returncode == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_however_it_is_stopped_the_workers_save_and_no_process_stays(tmp_path, number):
    with subprocess.Popen(own_script(tmp_path, SCRIPTS / "worker.py"), stderr=subprocess.PIPE, text=True) as process:
        for _ in range(2):
            next(line for line in process.stderr if "trains in generation 1" in line)
        assert len(processes_with(tmp_path / "data")) == 6
        scratch = Path(psutil.Process(processes_with(tmp_path / "data")[0]).environ()["TMPDIR"]).parents[1]
        process.send_signal(number)
        rest = process.stderr.read()
    if number == signal.SIGINT:
        assert (process.returncode, processes_with(tmp_path / "data")) == (1, [])
        assert "The same command resumes it" in rest
    wait_until(lambda: not processes_with(tmp_path / "data"), "the pods to end")
    assert len(list(tmp_path.glob("output/mine/*/saved-1-*"))) == 2
    assert scratch.name.startswith("torchgang-")
    wait_until(lambda: not scratch.exists(), "the pods' directory to go")


def test_a_killed_pod_takes_with_it_what_was_started_with_another_environment(tmp_path):
    script = f"""import os, subprocess, time
if os.environ["TORCHGANG_GENERATION"] == "1":
    subprocess.run("/bin/sleep 3600 &", shell=True, env={{"MARK": "{tmp_path}/mark"}}, start_new_session=True)
    print("started")
    time.sleep(3600)"""
    done = run([*own_script(tmp_path, script, nodes=1), "--drill", "kill"])
    assert (done.returncode, processes_with(tmp_path / "mark")) == (0, [])


def test_output_with_no_newline_comes_through_in_pieces(tmp_path):
    done = run(own_script(tmp_path, "print('x' * 5_000_000, end='')", nodes=1))
    pieces = re.findall(r"(?m)^\[pod 0\] (x+)$", done.stderr)
    assert (sum(map(len, pieces)), max(map(len, pieces))) == (5_000_000, 1 << 16)
    assert "torchgang-event" not in done.stderr


def test_a_run_that_follows_a_plain_overlay_is_told_the_experiment_to_go_on_in(tmp_path):
    overlay = write_overlay(tmp_path / "plain", "local", patch=[*ONE_POD, put("trainer/args", ["echo", "train.py"])])
    spec = {"platform": "local", "nodes": 1, "command": ["echo", "train.py"]}
    run_file = {"apiVersion": "torchgang.dev/v1alpha1", "kind": "Run", "metadata": {"name": "train"}, "spec": spec}
    (tmp_path / "run.yaml").write_text(json.dumps(run_file))
    first, second = (run(local(path, tmp_path / "data", tmp_path / "out")) for path in (overlay, tmp_path / "run.yaml"))
    assert f"set `experiment: {first.stdout.strip().rpartition('/')[2]}` in the Run" in second.stderr


def test_a_model_beside_the_code_that_does_not_fit_fails_the_run_until_there_is_room(tmp_path):
    (output := tmp_path / "output").mkdir()
    command = own_script(tmp_path, "open('model.pt', 'wb').write(bytes(3 << 20))")
    script = """
        mount -t tmpfs -o size=1m tmpfs "$0"
        "$@" 2>"$0.full"; echo "status $?"; ls -A "$0"/mine/*/working-folder; ls "$0"/mine/*/.generations/finished
        mount -o remount,size=10m "$0" && "$@" >/dev/null && wc -c <"$0"/mine/$(ls "$0"/mine)/working-folder/model.pt
    """
    done = in_own_mounts(script, output, *command)
    assert done.stdout == f"status 1\n{3 << 20}\n", done.stderr
    assert re.search(
        "error: .*results are not whole: .*model.pt.* No space left", output.with_suffix(".full").read_text()
    )


def test_a_volume_that_is_full_only_once_the_results_are_whole_does_not_fail_the_run(tmp_path):
    (output := tmp_path / "output").mkdir()
    fills = "import os; os.system('cat /dev/zero >$TORCHGANG_OUTPUT_DIR/filler')"
    script = 'mount -t tmpfs -o size=1m tmpfs "$0" && "$@" && "$@"'
    done = in_own_mounts(script, output, *own_script(tmp_path, fills, nodes=1))
    assert done.returncode == 0, done.stderr
    assert "had already finished" in done.stderr


def test_a_container_that_keeps_dying_is_given_up(tmp_path):
    script = "import os; os.environ['NODE_RANK'] == '1' and os.kill(os.getppid(), 9); os.system('sleep 99')"
    done = run(own_script(tmp_path, script))
    assert (done.returncode, done.stderr.count("ended with status 137, and is replaced")) == (1, 4)
    assert "error: giving up: pods have been killed 4 times with no progress" in done.stderr


def test_a_changed_variable_that_trains_nothing_is_no_success(tmp_path):
    command = own_script(tmp_path, "print('trains')", nodes=1, env={"LR": "0.1"})
    first, same, changed = (run([*command, *more]) for more in ([], [], ["--set", "env.LR=0.5"]))
    assert [each.returncode for each in (first, same, changed)] == [0, 0, 1]
    assert "error: nothing was trained: this experiment had finished with another value of env.LR" in changed.stderr
    assert "trains" in run([*command, "--set", "env.LR=0.5", "--continue"]).stderr


def test_continue_passes_over_an_experiment_that_has_nothing_to_go_on_from(tmp_path):
    command = own_script(tmp_path, "import sys; sys.exit(2 * ('typo' in sys.argv))", nodes=1)
    first = run(command)
    assert run([*command, "--set", "args=[typo]"]).returncode == 1
    assert run([*command, "--set", "args=[longer]", "--continue"]).stdout == first.stdout


def test_a_drill_reports_the_steps_that_each_fault_cost(tmp_path):
    command = own_script(tmp_path, SCRIPTS / "counter.py", env={"STARTS_SLOWLY": "1"})
    done = run([*command, "--drill", "evict,kill,evict", "--drill-seed", "1"])
    assert done.returncode == 0, done.stderr
    faults = re.findall(r"drill: pod (\d) (\w+) at step (\d+): (\d+) steps lost, [\d.]+ s lost", done.stdout)
    assert "before any step, and will be again" in done.stderr
    assert [kind for _, kind, _, _ in faults] == ["evicted", "killed", "evicted"]
    # The script saves only when told to stop, and pod 0 does the saving.
    killed_pod, since_the_save = faults[1][0], int(faults[1][2]) - int(faults[0][2])
    assert [int(lost) for *_, lost in faults] == [0, since_the_save if killed_pod == "0" else 0, 0]


@pytest.mark.parametrize(("spec", "ranks"), [({"nodes": 2, "minNodes": 1}, 1), ({"nodes": 2, "spares": 1}, 2)])
def test_a_run_ends_while_a_lost_pod_is_still_away(tmp_path, spec, ranks):
    done = run([*own_script(tmp_path, SCRIPTS / "counter.py", **spec), "--drill", "evict", "--replace-after", "999"])
    assert done.returncode == 0, done.stderr
    assert re.match(r"drill: pod \d evicted at step \d+: 0 steps lost", done.stdout)
    assert "and is replaced in 999 s" in done.stderr
    assert re.search(rf"generation 2: .* {ranks} ranks start", done.stderr)


def test_a_drill_strikes_a_script_that_does_not_say_how_far_it_is(tmp_path):
    command = own_script(tmp_path, SCRIPTS / "worker.py", nodes=1)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/do-0-in-2").write_text("time.sleep(2); sys.exit()")
    done = run([*command, "--drill", "evict"])
    assert re.match(r"drill: pod 0 evicted: steps lost unknown, [\d.]+ s lost", done.stdout), done.stderr


def test_a_gpu_run_on_a_machine_with_none_is_told_the_flag(tmp_path):
    command = own_script(tmp_path, "", nodes=1, gpu={"count": 1})
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert "this machine has none. To run on the CPU, add --set gpu.count=0" in done.stderr


@pytest.mark.parametrize(("gpus", "seen"), [("3,3", ["3 pod-0", "3 pod-1"]), ("3,5", ["3 None", "5 None"])])
def test_pods_that_share_a_gpu_are_two_hosts_to_nccl(tmp_path, monkeypatch, gpus, seen):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)
    script = "from os import getenv; print('sees', getenv('CUDA_VISIBLE_DEVICES'), getenv('NCCL_HOSTID'))"
    assert sorted(re.findall(r"sees (.*)", run(own_script(tmp_path, script, gpu={"count": 1})).stderr)) == seen


@pytest.mark.parametrize(
    ("data_dir", "given", "sets"),
    [("/torchgang/data/cifar", {}, "out/.claims/c"), ("/sets", {}, "data"), ("/sets", {"sets": "mine"}, "mine")],
)
def test_the_directories_that_are_named_are_the_ones_mounted(tmp_path, data_dir, given, sets):
    mounts = [{"name": "data", "mountPath": "/torchgang/data"}, {"name": "sets", "mountPath": "/sets"}]
    volumes = [{"name": mount["name"], "persistentVolumeClaim": {"claimName": "c"}} for mount in mounts]
    pod = {"containers": [{"volumeMounts": mounts}], "volumes": volumes}
    given = {name: tmp_path / directory for name, directory in given.items()}
    storage = LocalStorage(objects=[], data_dir=tmp_path / "data", output_dir=tmp_path / "out", volume_dirs=given)
    directories = mount_volumes(pod, {"TORCHGANG_DATA_DIR": data_dir}, storage, tmp_path)
    assert directories == {"/torchgang/data": tmp_path / "data", "/sets": tmp_path / sets}


def test_a_volume_that_the_pods_lack_is_refused(tmp_path):
    storage = LocalStorage(
        objects=[package.read("base/job.yaml")], data_dir=tmp_path, output_dir=tmp_path, volume_dirs={"dat": tmp_path}
    )
    with pytest.raises(InputError, match=r"no such volume\. Did you mean data"):
        run_locally(storage)


def test_a_size_that_disagrees_with_itself_starts_nothing(tmp_path):
    done = run(local(write_overlay(tmp_path, "local", patch=ONE_POD, finalize=False), tmp_path, tmp_path / "output"))
    assert (done.returncode, done.stdout) == (1, "")
    assert "parallelism is 1 and completions 2" in done.stderr


def test_a_wrong_hyperparameter_is_one_message_from_two_pods(tmp_path, tiny_data):
    done = run(local(write_overlay(tmp_path, "local", params={"epoch": 3}), tiny_data, tmp_path / "output"))
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.count("unknown hyperparameter 'epoch'. Did you mean 'epochs'?") == 1
    assert "Traceback" not in done.stderr
    assert "generation 2" not in done.stderr


def test_a_read_only_volume_is_one_message(tmp_path):
    (output := tmp_path / "output").mkdir()
    done = in_own_mounts('mount -t tmpfs -o ro tmpfs "$0" && "$@"', output, *own_script(tmp_path, "print('ran')"))
    assert done.returncode == 1
    assert done.stderr.count("Read-only file system. Make the volume writable") == 1
    assert "ran\n" not in done.stderr


def test_a_full_volume_is_one_message_and_the_run_resumes_once_there_is_room(tmp_path, tiny_data):
    (output := tmp_path / "output").mkdir()
    command = local(
        write_overlay(tmp_path / "mine", "local", params=TINY | {"epochs": 15}, patch=ONE_POD), tiny_data, output
    )
    # A checkpoint takes 110 KiB. A flush takes the newest snapshot, so the one that fits need not be the first epoch's.
    script = """
        mount -t tmpfs -o size=200k tmpfs "$0"
        "$@" 2>"$0.full"; echo "status $?"; ls "$0"/train/*/checkpoints
        mount -o remount,size=10m "$0" && "$@"
    """
    done = in_own_mounts(script, output, *command)
    when_full = output.with_suffix(".full").read_text()
    assert when_full.count("No space left on device. Free some space") == 1, when_full
    assert "Traceback" not in when_full
    assert (only := re.match(r"status 1\nstep-0+([1-9]\d*)-\S+\nAccuracy", done.stdout)), done.stdout
    assert re.search(rf"resumed from step {only[1]}\b", done.stderr)
