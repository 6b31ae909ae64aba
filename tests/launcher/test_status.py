"""What a launcher says of its run: its events, its logs on the volume, and the rank that the others wait for."""

import os
import re
import signal
import sys
import threading

import pytest

from tests.launcher.steering import WORKER, finish, order, wait_for_training
from tests.pods import Pods
from tests.support import SCRIPTS, wait_until
from torchgang_gang.budgets import has_recovered
from torchgang_gang.protocol import Collectives, Report, Trace
from torchgang_gang.stalls import find_stragglers
from torchgang_runtime import events, log_files
from torchgang_runtime.codec import decode, encode
from torchgang_runtime.events import Cause, Event, Straggler
from torchgang_runtime.lease import Tally
from torchgang_runtime.progress import Progress


def stored(pods, index):
    files = sorted((pods.output / f"logs/pod-{index}").iterdir())
    return "".join(re.sub(r"(?m)^\S+Z ", "", file.read_text()) for file in files)


def test_the_last_event_has_the_last_step_and_the_volume_has_every_pods_log(tmp_path):
    steps = "from torchgang_runtime.progress import ProgressFile; note = ProgressFile(0, 20); note.write(2, 0)"
    with Pods(tmp_path, 2, WORKER, TORCHGANG_MAX_RESTARTS=0, TORCHGANG_PROGRESS_SECONDS=30) as pods:
        order(pods, "do-0-in-2", f"{steps}; time.sleep(1); note.write(12, 10); raise KeyError('typo')")
        wait_for_training(pods.start(), 1)
        pods[0].evict()
        assert pods.start(0).wait() == [70, 70]
    for index in range(2):
        last = pods[index].last_words
        assert (last.progress.step, last.progress.saved, last.restarts, last.exit_status) == (12, 10, 1, 70)
        assert events.from_line(stored(pods, index).splitlines()[-1]).cause == last.cause
        people = "".join(line for line in stored(pods, index).splitlines(True) if not line.startswith(events.PREFIX))
        assert people == "".join(pod.log for pod in pods.all if pod.directory.name.startswith(f"pod{index}"))


def test_a_pod_that_is_killed_has_its_log_on_the_volume_already(tmp_path):
    with Pods(tmp_path, 1, WORKER) as pods:
        wait_for_training(pods.start(), 1)
        wait_until(lambda: "rank 0 trains" in stored(pods, 0), "the log to be written as the run goes")


def test_a_script_that_reports_no_steps_is_called_well_again_after_a_crash_and_a_silence(tmp_path):
    with Pods(tmp_path, 1, WORKER, TORCHGANG_STALL_SECONDS=2) as pods:
        order(pods, "do-0-in-1", "1 / 0")
        order(pods, "do-0-in-2", "(orders / 'quiet').exists() or print('well')")
        pods.start()
        for reason in ("crashed", "", "stalled", ""):
            (tmp_path / "quiet").touch() if reason == "stalled" else (tmp_path / "quiet").unlink(missing_ok=True)
            wanted = [(2, "training", reason)]
            wait_until(
                lambda wanted=wanted: [(e.generation, e.state, e.cause.reason) for e in pods[0].events[-1:]] == wanted,
                f"the cause {reason!r}",
            )
        finish(pods)


def test_the_rank_that_the_others_wait_for_is_named_with_its_own_frames(tmp_path):
    def stacks():
        count = sum(each.kind == "stacks" for each in pods[1].events)
        pods[0].process.send_signal(signal.SIGURG)
        return wait_until(lambda: [each for each in pods[1].events if each.kind == "stacks"][count:], "stacks")[0]

    with Pods(tmp_path, 2, ["torchrun", str(SCRIPTS / "straggler.py")]) as pods:
        pods.start(0).start(1, PET_NPROC_PER_NODE=2)
        pods[0].wait_for("rank 0 trains")
        pods[1].wait_for("[rank2]: rank 2 trains\n")
        assert stacks().stragglers == ()
        order(pods, "hang")
        pods[1].wait_for("[rank2]: rank 2 hangs")
        # The others may still be on their way into the collective.
        (straggler,) = wait_until(lambda: stacks().stragglers, "the others to wait")
    assert (straggler.rank, straggler.pod) == (2, 1)
    assert [frame.split(" in ")[1] for frame in straggler.frames] == ["load_batch", "<module>"]
    assert "the others wait for rank 2 (pod 1) at straggler.py:" in pods[0].log
    assert "\nrank 0 trains\n" in pods[0].log
    assert "_answer_questions" not in pods[1].log


def trace(rank, *, has_answered=True, is_communicating=False, **entered):
    collectives = tuple(Collectives(*each) for each in entered.items())
    return Trace(rank, collectives=collectives, has_answered=has_answered, is_communicating=is_communicating)


@pytest.mark.parametrize(
    ("traces", "awaited"),
    [
        ([trace(0, dp=5), trace(1, dp=4, tp=9), trace(2, tp=8)], [2]),
        ([trace(0, dp=5), trace(1, has_answered=False)], [1]),
        ([trace(0, is_communicating=True), trace(1), trace(2, is_communicating=True)], [1]),
        ([trace(0, dp=5), trace(1, dp=5)], []),
        ([trace(0, dp=5, tp=1), trace(1, dp=4, tp=2)], [0, 1]),
    ],
    ids=["through another group", "holds the GIL", "has not joined", "all alike", "each for the other"],
)
def test_whom_the_others_wait_for(traces, awaited):
    assert [each.rank for each in find_stragglers([Report("gang", 0, 0.0, traces=tuple(traces))])] == awaited


def test_the_logs_on_the_volume_are_bounded_keep_the_end_and_spare_other_files(tmp_path):
    with Pods(tmp_path, 1, [sys.executable, "-c", "for n in range(100_000): print(n, 'x' * 1000)"]) as pods:
        (own := pods.output / "logs/pod-0/mine.log").parent.mkdir(parents=True)
        own.touch()
        assert pods.start().wait() == [0]
        own.unlink()
        text = stored(pods, 0)
        (pods[0].directory / "log").write_text("")
    assert 20 << 20 < len(text) < log_files.FIRST_POD_BYTES
    assert "\n99999 x" in text
    # So that one is among the last 10 MiB, which is all that the kubelet serves.
    assert text.count(events.PREFIX) > 10


def test_a_volume_that_takes_no_log_holds_nobody_up_and_the_gap_is_marked(tmp_path, monkeypatch):
    thawed, mkdir = threading.Event(), os.mkdir
    monkeypatch.setattr("os.mkdir", lambda *arguments: thawed.wait() and mkdir(*arguments))
    files = log_files.LogFiles(print)
    files.open(tmp_path, "run", 0, 1)
    for number in range(10_000):
        files.add(b"%d %s\n" % (number, b"x" * 1000))
    thawed.set()
    files.close(60)
    text = "".join(file.read_text() for file in sorted(tmp_path.glob("logs/pod-0/*")))
    assert len(text) < 2 * log_files.BUFFER_BYTES
    assert re.search(r"(?s)\d+ bytes of the log are missing here.*Z 9999 x+\n$", text)


def test_a_long_error_leaves_a_termination_message_that_the_kubelet_keeps_whole(tmp_path):
    with Pods(tmp_path, 1, [sys.executable, "-c", "raise ValueError('重' * 9000)"], TORCHGANG_MAX_RESTARTS=0) as pods:
        assert pods.start().wait() == [70]
    assert (pods[0].directory / "message").stat().st_size <= 4096
    assert "ValueError: 重" in pods[0].last_words.cause.message


def test_an_event_of_this_version_is_read_whatever_a_later_release_adds():
    line = '{"version":1,"kind":"new","state":"training","more":[1],"cause":{"reason":"new","message":"é","more":2}}'
    assert events.from_line(events.PREFIX + line) == Event(1, "new", "training", cause=Cause("new", "é"))
    whole = Event(1, "stacks", "training", time=1.5, ranks=(2, 3), stragglers=(Straggler(2, 1, ("a.py:1 in f",)),))
    assert decode(Event, encode(whole)) == whole
    for wrong in (line.replace("1,", "2,", 1), line.replace('"new"', "7"), line[:-1], "[]", '{"version":1}'):
        assert events.from_line(events.PREFIX + wrong) is None


@pytest.mark.parametrize(
    ("step", "lasts", "is_past"), [(None, 80, False), (None, 300, True), (30, 999, False), (31, 1, True)]
)
def test_a_crash_is_past_only_when_the_next_start_has_got_further(step, lasts, is_past):
    progress = Progress(step=step, pulse=1) if step else Progress()
    tally = Tally(crashes=1, progress=Progress(step=30, pulse=1) if step else Progress())
    assert has_recovered(tally, progress, 100, lasts) == is_past
