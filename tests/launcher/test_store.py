"""A pod's store by itself: whom it trusts, how much memory it takes, and the compilers' caches."""

import os
import socket
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from launcher import memory
from launcher.store import Store
from launcher.transfer import Courier
from tests.launcher.simulation import SETTINGS
from torchgang_gang import members, replicas
from torchgang_gang.protocol import Copy, Endpoint, Held, Holdings, Report
from torchgang_runtime.checkpoints import StoredFile
from torchgang_runtime.progress import Progress
from torchgang_runtime.snapshots import PodMemory, Share, Snapshot

CONTENT = os.urandom(100_000)
SHARE = Share(Snapshot(1, 1, "step-1", 1, 1, "checkpoints"), 0, (StoredFile("a", len(CONTENT), zlib.crc32(CONTENT)),))


@pytest.fixture
def open_store(tmp_path):
    """With none of its threads but the one that serves."""

    def make(name, secret=b"secret"):
        env = {"TORCHGANG_SNAPSHOT_DIR": str(tmp_path / name), "HOME": str(tmp_path / f"{name}-home")}
        settings = SETTINGS._replace(leader_host="127.0.0.1")
        store = Store(settings, tmp_path, env | {"USER": "nobody-at-all"}, secret, mock.Mock())
        with mock.patch("launcher.store.Background"):
            store.open(mock.Mock(), lambda _: None)
        return store, Copy(SHARE.key, "127.0.0.1", store.holdings.port)

    return make


@pytest.mark.parametrize(
    ("secret", "content", "name", "is_taken"),
    [
        (b"secret", CONTENT, "a", True),
        (b"guess", CONTENT, "a", False),
        (b"secret", CONTENT[::-1], "a", False),
        (b"secret", CONTENT, "../a", False),
    ],
    ids=["a peer", "a stranger", "a damaged file", "a name outside"],
)
def test_a_store_takes_only_whole_files_from_those_that_know_the_secret(
    open_store, tmp_path, secret, content, name, is_taken
):
    store, copy = open_store("receiver")
    (tmp_path / "file").write_bytes(content)
    share = SHARE._replace(files=(SHARE.files[0]._replace(name=name),))
    try:
        Courier(secret, 10).send(share, lambda _: tmp_path / "file", copy)
    except (OSError, ValueError):
        assert not is_taken
    assert store.holdings.held == (Held(SHARE.snapshot, (0,)),) * is_taken
    assert [file.read_bytes() for file in tmp_path.rglob("a")] == [CONTENT] * is_taken


def test_a_store_gives_nothing_to_one_that_only_passes_another_stores_proof_on(open_store, tmp_path):
    _, real = open_store("receiver")
    with socket.create_server(("127.0.0.1", 0)) as middle, ThreadPoolExecutor(1) as thread:
        to = real._replace(port=middle.getsockname()[1])
        sending = thread.submit(Courier(b"secret", 10).send, SHARE, lambda _: tmp_path / "file", to)
        with middle.accept()[0] as sender, socket.create_connection(real[1:]) as receiver:
            for _ in range(2):
                ours, theirs = (each.recv(32, socket.MSG_WAITALL) for each in (sender, receiver))
                sender.sendall(theirs), receiver.sendall(ours)
            assert sender.recv(1) == b""
        assert isinstance(sending.exception(), PermissionError)


@pytest.mark.parametrize(
    ("group", "limit_file", "stat"),
    [
        ("0::/", "memory.max", "anon {}\nshmem {}\nfile 9999999"),
        ("4:memory:/", "memory/memory.limit_in_bytes", "total_rss {}\ntotal_shmem {}"),
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_snapshots_give_way_to_the_workers_and_leave_them_what_they_once_needed(
    open_store, tmp_path, monkeypatch, group, limit_file, stat
):
    def use(workers):
        limit.with_name("memory.stat").write_text(stat.format(workers, own.size(with_spares=True)))

    (limit := tmp_path / "groups" / limit_file).parent.mkdir(parents=True)
    limit.write_text("1000000\n")
    (tmp_path / "cgroup").write_text(group)
    monkeypatch.setattr(memory, "_GROUPS", tmp_path / "groups")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "cgroup")
    own = PodMemory(tmp_path / "pod")
    use(500_000)
    store, copy = open_store("pod")
    assert own.room() == 350_000
    (tmp_path / "file").write_bytes(CONTENT)
    shares = [SHARE._replace(snapshot=Snapshot(1, step, f"step-{step}", step, 1)) for step in range(1, 5)]
    for share in shares[:3]:
        Courier(b"secret", 10).send(share, lambda _: tmp_path / "file", copy)
    with pytest.raises((OSError, ValueError)):
        Courier(b"secret", 10).send(shares[3], lambda _: tmp_path / "file", copy)
    for workers in (700_000, 500_000):
        use(workers)
        store._watch()
        assert (own.shares(), own.room()) == ([shares[2]], 150_000)


def test_a_new_pod_gets_the_others_compiled_kernels_and_the_gang_knows_when(open_store, tmp_path):
    def plan():
        reports = {
            pod: Report("", pod, 0, generation=1 - pod, endpoint=Endpoint("127.0.0.1"), holdings=store.holdings)
            for pod, store in enumerate([old, new])
        }
        situation = replicas.Situation(0, reports, [0], 1, (), 1, False)
        return replicas.plan(replicas.Replication(0), SETTINGS._replace(nodes=2), situation)

    for name, age in (("abc/kernel.cubin", 60), ("abc/being-written.so", 0)):
        (file := tmp_path / "old-home/.triton/cache" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(CONTENT)
        os.utime(file, (time.time() - age + 3600 * (not age),) * 2)
    (old, _), (new, _) = open_store("old"), open_store("new")
    old._share_caches(), old.look()
    assert plan().lack_caches == (1,)
    old.obey(plan().orders[0])
    old._share_caches(), new.look()
    assert plan().lack_caches == ()
    copied = [each for each in (tmp_path / "new-home").rglob("*") if each.is_file()]
    assert [(each.name, each.read_bytes()) for each in copied] == [("kernel.cubin", CONTENT)]


def test_a_replica_goes_to_a_pod_of_its_own_on_another_machine():
    held = {pod: (Held(SHARE.snapshot._replace(shares=4), (pod,)),) for pod in range(4)}
    reports = {pod: Report("", pod, 0, holdings=Holdings(pod + 1, f"node{pod // 2}", held[pod])) for pod in range(4)}
    situation = replicas.Situation(0, reports, range(4), 1, (), 1, False)
    orders = replicas.plan(replicas.Replication(0), SETTINGS._replace(nodes=4), situation).orders
    assert [copy.port - 1 for pod in range(4) for copy in orders[pod].copies] == [2, 3, 0, 1]


@pytest.mark.parametrize(
    ("progress", "grows"),
    [
        (Progress(100, 100, total=10_000), False),
        (Progress(100, 110, total=10_000), True),
        (Progress(100, 110, total=0), True),
        (Progress(100, 110, total=180), False),
        (Progress(100, 110, total=180, later=100), True),
        (Progress(100, 110, total=180, later=-1), True),
        (Progress(100, 110, total=10_000, needs_ranks=2), False),
    ],
)
def test_a_gang_grows_once_it_has_trained_and_if_the_pause_is_won_back(progress, grows):
    """It took 30 s to start, a step takes one, and a third pod saves a third of the time."""
    growth = members.Growth(warm=(2,)).timing(30, progress._replace(step=min(progress.step, 101)))
    running = [Report("", pod, 0, progress=progress._replace(pulse=1)) for pod in range(2)]
    assert growth.is_due(SETTINGS._replace(nodes=3, min_nodes=2), 39, running) is grows


def plan_for(*held, before=None, started_from=()):
    reports = {0: Report("", 0, 0, holdings=Holdings(1, "", held))}
    return replicas.plan(
        before or replicas.Replication(0), SETTINGS, replicas.Situation(0, reports, [0], 2, started_from, 2, False)
    )


def test_a_generation_that_takes_no_snapshot_owes_the_volume_the_one_it_started_from():
    assert plan_for(Held(SHARE.snapshot, (0,)), started_from=("step-1",)).owed == {"checkpoints": SHARE.snapshot}


def test_the_saved_step_of_one_loop_is_not_taken_for_the_next_ones():
    first = Held(Snapshot(2, 1, "step-1000", 1000, 1, "first"), (0,), is_committed=True)
    second = Held(Snapshot(2, 2, "step-100", 100, 1, "second"), (0,))
    both = plan_for(first, second)
    assert (both.orders[0].saved, both.orders[0].in_memory) == (0, 100)
    after_a_loss = plan_for(first, before=both)
    assert (after_a_loss.orders[0].saved, after_a_loss.lost) == (0, (second.snapshot,))
