"""What starts a new experiment, what only a new revision, and what neither."""

import os
import shutil

import pytest

from tests.function.runs import render, write_files
from tests.support import ROOT
from torchgang import package

OURS = {"platform": "gke", "params": {"lr": 0.1}}
THEIRS = OURS | {"code": {"dir": "src"}}


def changes(directory, spec, edit, metadata=None):
    before, after = render(directory, **spec), render(directory, metadata, **spec | edit)
    return before.experiment != after.experiment, before.revision != after.revision


@pytest.mark.parametrize("spec", [OURS, THEIRS])
@pytest.mark.parametrize(
    "edit",
    [
        {"resources": {"limits": {"memory": "64Gi"}}},
        {"nodes": 3},
        {"gpu": {"count": 8, "type": "h100"}},
        {"gpu": {"count": 0}},
        {"platform": "local"},
        {"spot": True},
        {"kueue": {}},
        {"volcano": {}},
        {"env": {"NCCL_DEBUG": "INFO"}},
        {"launcher": {"maxRestarts": 9}, "checkpoints": {"keep": 9}},
        {"networkPolicy": False},
        {"attempt": 1},
    ],
    ids=str,
)
def test_these_resume_as_a_new_revision(tmp_path, src, spec, edit):
    assert changes(tmp_path, spec, edit) == (False, True)


@pytest.mark.parametrize("spec", [OURS, THEIRS])
@pytest.mark.parametrize(
    "edit",
    [
        {"params": {"lr": 0.2}},
        {"params": {"lr": "0.1"}},
        {"image": "mine:2"},
        {"podPatch": {"spec": {"containers": [{"name": "trainer", "image": "mine:2"}]}}},
        {"args": ["--fast"]},
        {"command": ["python", "train.py"]},
        {"requirements": ["timm"]},
    ],
    ids=str,
)
def test_these_start_afresh_unless_pinned(tmp_path, src, spec, edit):
    assert changes(tmp_path, spec, edit) == (True, True)
    assert changes(tmp_path, spec | {"experiment": "first"}, edit) == (False, True)


def test_what_kubernetes_can_change_in_place_keeps_the_job(tmp_path):
    edit = {"suspend": True, "activeDeadlineSeconds": 60}

    assert changes(tmp_path, OURS, edit, {"annotations": {"c": "d"}}) == (False, False)
    # The pods have the labels too.
    assert changes(tmp_path, OURS, {}, {"labels": {"a": "b"}}) == (False, True)


@pytest.mark.parametrize("edit", [{"queue": "b"}, {"priorityClass": "high"}])
def test_what_kueue_fixes_at_admission_is_a_new_revision(tmp_path, edit):
    assert changes(tmp_path, {"kueue": {}}, {"kueue": edit}) == (False, True)


def test_the_users_files_count_by_name_content_and_mode_but_not_by_date(tmp_path, src):
    first = render(tmp_path, **THEIRS)
    os.utime(src / "train.py", (1, 1))
    assert render(tmp_path, **THEIRS) == first

    seen = {first.experiment}
    for edit in (
        lambda: write_files(src, {"lib.py": ""}),
        lambda: write_files(src, {"lib.py": "x"}),
        lambda: (src / "lib.py").chmod(0o755),
        lambda: (src / "lib.py").rename(src / "bil.py"),
    ):
        edit()
        seen.add(render(tmp_path, **THEIRS).experiment)
    assert len(seen) == 5


@pytest.mark.parametrize("spec", [OURS, THEIRS])
def test_an_upgrade_of_torchgang_retrains_nothing(tmp_path, src, monkeypatch, spec):
    before = render(tmp_path, **spec)
    newer = tmp_path / "newer"
    for directory in ("base", "overlays", "finalize", "trainer"):
        shutil.copytree(ROOT / directory, newer / directory)
    (newer / ".tools").symlink_to(ROOT / ".tools")
    for name, old, new in (
        ("trainer/train.py", "import ", "import  "),
        ("trainer/launcher/main.py", "import ", "import  "),
        ("base/job.yaml", "pytorch/pytorch:", "pytorch/pytorch:next-"),
        ("base/job.yaml", "[torchrun, ", "[torchrun, --tee=3, "),
        ("base/kustomization.yaml", "- dataset=cifar10", "- dataset=cifar10\n      - new=1"),
    ):
        text = (newer / name).read_text()
        assert old in text
        (newer / name).write_text(text.replace(old, new))
    monkeypatch.setattr(package, "ROOT", newer)

    after = render(tmp_path, **spec)

    assert after.experiment == before.experiment
    assert after.revision != before.revision


def test_experiments_keep_the_names_that_users_volumes_already_have(tmp_path, src):
    theirs = THEIRS | {"image": "mine:1", "args": ["-v"], "requirements": ["timm"]}

    assert [render(tmp_path, **spec).experiment for spec in (OURS, theirs)] == ["256db64eeb", "fdba0f7dd6"]
