"""What the clouds' mounts do and rclone's does not. tests/e2e/test_bucket.py has the rest."""

import errno
import os

import pytest

from torchgang_runtime import volume


def failing(code):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    return fail


def test_a_stale_handle_is_a_lost_race_only_on_a_bucket(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHGANG_BUCKET_DIRS", f"/elsewhere:{tmp_path}/bucket")
    monkeypatch.setattr(volume, "write_durably", failing(errno.ESTALE))
    assert volume.create(tmp_path / "bucket/1.json", b"mine") is False
    with pytest.raises(OSError, match="Stale"):
        volume.create(tmp_path / "bucket-like/1.json", b"mine")


def test_a_growing_file_outlasts_a_refusal_and_goes_up_only_when_due(tmp_path, monkeypatch):
    with volume.GrowingObject(path := tmp_path / "metrics.jsonl", 3600) as file:
        with monkeypatch.context() as while_read:
            while_read.setattr(volume, "write_durably", failing(errno.EPERM))
            file.write(b"1")
            file.flush()
        for line in (b"2", b"3"):
            file.write(line)
            file.flush()
            assert path.read_bytes() == b"12"
    assert path.read_bytes() == b"123"


def test_a_superseded_worker_does_not_replace_its_successors_metrics(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHGANG_BUCKET_DIRS", str(tmp_path))
    path = tmp_path / "metrics.jsonl"

    def guard():
        if path.exists():
            raise SystemExit

    with pytest.raises(SystemExit), volume.open_replacing(path, b"old", guard) as file:
        path.write_bytes(b"new")
        file.write(b"er")
    assert path.read_bytes() == b"new"
