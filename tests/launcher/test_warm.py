"""Ranks that start from a process which has imported PyTorch see what they would see under torchrun."""

import gzip
import json
import re
import sys

import pytest

from tests.pods import Pods
from tests.support import BIN
from torchgang_workers.warm import _python_of_torchrun
from torchgang_workers.warm_imports import ImportsAhead

DESCRIBES_ITSELF = """
import sys
is_warm = "torch" in sys.modules
import json, os, pickle, signal
class Own: pass
seen = {
    "is_warm": is_warm, "argv": sys.argv, "path": sys.path, "name": __name__, "file": __file__, "cwd": os.getcwd(),
    "spec": __spec__ and __spec__.name, "pickles": type(pickle.loads(pickle.dumps(Own()))) is Own,
    "blocked": list(signal.pthread_sigmask(signal.SIG_BLOCK, [])), "env": dict(os.environ), "input": sys.stdin.read(),
    "handlers": [str(signal.getsignal(each)) for each in (signal.SIGTERM, signal.SIGINT, signal.SIGCHLD)],
    "leads_a_session": os.getsid(0) == os.getpid(), "has_our_launcher": "launcher" in sys.modules,
}
if is_warm:
    import numpy, torch
    seen["numbers"] = [torch.rand(1).item(), numpy.random.rand(), __import__("random").random()]
print("seen", json.dumps(seen))
"""
# These name a port, a process or a temporary directory.
OWN_VALUES = {"MASTER_PORT", "PET_MASTER_PORT", "TORCHGANG_PORT", "TORCHGANG_RANK_PID", "TORCHELASTIC_ERROR_FILE"}


def described(directory, words, code, warm):
    settings = {"PET_NPROC_PER_NODE": 2, "PYTHONPATH": code, "WANDB_RUN_ID": "one", "TORCHGANG_WARM_WORKERS": warm}
    with Pods(directory, 1, ["torchrun", *words], server=None, **settings) as pods:
        assert pods.start().wait() == [0]
    log = re.sub(r"\.torchgang-\w+", "", pods[0].log.replace(str(directory), ""))
    found = sorted(map(json.loads, re.findall(r"seen (.*)", log)), key=lambda each: each["env"]["RANK"])
    for each in found:
        each["env"] = {name: name in OWN_VALUES or value for name, value in each["env"].items()}
        each["env"].pop("TORCHGANG_WARM_WORKERS")
    return found


@pytest.mark.parametrize("target", [["{}/main.py"], ["-m", "main"]], ids=["a script", "a module"])
def test_a_rank_sees_what_it_would_under_torchrun(tmp_path, target):
    (code := tmp_path / "code").mkdir()
    (code / "main.py").write_text(DESCRIBES_ITSELF)
    words = [*(word.format(code) for word in target), "--rank=${local_rank}", "two words", "-m"]
    warm, cold = (described(tmp_path / setting, words, code, setting) for setting in ("true", "false"))
    assert [each.pop("is_warm") for each in warm + cold] == [True, True, False, False]
    first, second = (each.pop("numbers") for each in warm)
    assert not set(first) & set(second)
    assert warm == cold


def test_a_stopped_rank_runs_its_exit_hooks_and_flushes_its_files(tmp_path):
    (tmp_path / "main.py").write_text(
        "import atexit, os, signal, sys, threading, time\n"
        "import gzip; log = gzip.open(os.environ['TORCHGANG_OUTPUT_DIR'] + '/notes', 'wt')\n"
        "def stop(*_):\n"
        "    threading.Timer(0.2, log.write, ['thread ']).start()\n"
        "    sys.exit(143)\n"
        "atexit.register(log.write, 'hook'); signal.signal(15, stop); print('ready'); time.sleep(999)"
    )
    with Pods(tmp_path, 1, ["torchrun", str(tmp_path / "main.py")]) as pods:
        pods.start()[0].wait_for("ready")
        assert pods[0].evict() == 143
    assert gzip.decompress((pods.output / "notes").read_bytes()) == b"thread hook"


def test_a_crash_before_a_resume_has_reached_its_checkpoint_is_a_crash_and_not_a_wrong_setting(tmp_path):
    (tmp_path / "main.py").write_text(
        "import torchgang_loop\n"
        "loop = torchgang_loop.Loop({}, exact=False)\n"
        "list(loop.steps(2))\n"
        "assert loop.step == 2, 'between the calls'\n"
        "for step in loop.steps(9, save_every=1):\n"
        "    assert step < 5, 'in the second call'"
    )
    with Pods(tmp_path, 1, ["torchrun", str(tmp_path / "main.py")], TORCHGANG_MAX_RESTARTS=1) as pods:
        assert pods.start().wait() == [70]
    assert "between the calls" in pods[0].message
    assert "its training is unfinished" not in pods[0].log


def test_a_script_that_needs_a_fresh_python_gets_one_and_its_real_exit_status_comes_back(tmp_path):
    code = "import os, sys; os.environ['OMP_NUM_THREADS'] = '1'; print('warm:', 'torch' in sys.modules); sys.exit(42)"
    (tmp_path / "main.py").write_text(code)
    with Pods(tmp_path, 1, ["torchrun", str(tmp_path / "main.py")], TORCHGANG_MAX_RESTARTS=0) as pods:
        assert pods.start().wait() == [70]
    assert "import PyTorch anew, because the script sets OMP_NUM_THREADS" in pods[0].log
    assert "rank 0 (pod 0) failed first: it exited with status 42, after printing: warm: False" in pods[0].message


@pytest.mark.parametrize(
    ("files", "obstacle"),
    [
        ({"main.py": "os.environ.setdefault('PYTORCH_ALLOC_CONF', 'x')"}, "sets PYTORCH_ALLOC_CONF"),
        ({"main.py": "print(os.environ['OMP_NUM_THREADS'] == '1')"}, ""),
        ({"main.py": "os.environ['TOKENIZERS_PARALLELISM'] = 'false'"}, ""),
        (
            {"main.py": "from . import a", "a.py": "import os, b", "b.py": "os.environ['MKL_A'] = '1'"},
            "b.py sets MKL_A",
        ),
        ({"main.py": "", "json.py": ""}, "json.py hides a module"),
        ({"main.py": "", "utils.py": ""}, ""),
    ],
)
def test_only_what_an_import_would_have_seen_costs_the_warm_start(tmp_path, files, obstacle):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (imports := ImportsAhead())._at_start.remove("json")
    found = imports.obstacle(tmp_path / "main.py", tmp_path)
    assert obstacle in found and bool(found) == bool(obstacle)


@pytest.mark.parametrize(
    ("command", "env", "is_warm"),
    [
        (["torchrun", "train.py", "--standalone"], {"PET_NNODES": "2"}, True),
        (["torchrun", "--module", "train"], {}, True),
        (["torchrun", "--no-python", "train.sh"], {}, False),
        (["torchrun", "train.py"], {"PET_TEE": "3"}, False),
        ([sys.executable, "train.py"], {}, False),
    ],
)
def test_a_torchrun_with_options_of_its_own_is_left_to_do_its_work(command, env, is_warm):
    assert bool(_python_of_torchrun(command, {"PATH": str(BIN), **env})) is is_warm


def test_a_variable_that_is_set_in_any_way_before_the_import_takes_effect(tmp_path):
    sets = "import os; os.environ.update(dict.fromkeys(['omp_num_threads'.upper()], '2'))"
    (tmp_path / "main.py").write_text(
        f"{sets}\nfrom torch import get_num_threads; print('threads:', get_num_threads())"
    )
    with Pods(tmp_path, 1, ["torchrun", str(tmp_path / "main.py")]) as pods:
        assert pods.start().wait() == [0]
    assert "threads: 2" in pods[0].log


def test_a_gang_in_which_one_pod_has_no_warm_process_trains(tmp_path):
    (tmp_path / "main.py").write_text("print('trains')")
    with Pods(tmp_path, 2, ["torchrun", str(tmp_path / "main.py")]) as pods:
        assert pods.start(0).start(1, TORCHGANG_WARM_WORKERS="false").wait() == [0, 0]
    assert "trains" in pods[0].log and "trains" in pods[1].log


def with_packages(directory, script, packages, **env):
    """The log of a script that finds these files among the installed packages."""
    for name, text in {"code/main.py": script, **{f"site/{name}": text for name, text in packages.items()}}.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    command = ["torchrun", str(directory / "code/main.py")]
    with Pods(directory / "pods", 1, command, PYTHONPATH=directory / "site", **env) as pods:
        assert pods.start().wait() == [0]
    return pods[0].log


def test_safe_and_named_modules_are_imported_ahead_unless_that_would_show(tmp_path):
    packages = {
        "peft.py": "import os; os.environ['BY_PEFT'] = 'set'",
        "named.py": "",
        "unnamed.py": "",
        "ranked.py": "import os; rank = os.environ.get('RANK')",
        "broken.py": "raise ValueError('no luck')",
        "trl.py": "import os; mode = os.environ.get('MODE')",
    }
    script = (
        "import os, sys\n"
        "print('ahead:', sorted(sys.modules.keys() & {'peft', 'named', 'unnamed', 'ranked', 'trl'}))\n"
        "os.environ['MODE'] = 'own'\n"
        "import peft, unnamed, ranked, trl\n"
        "print('seen:', ranked.rank, trl.mode, os.environ['BY_PEFT'])"
    )
    log = with_packages(tmp_path, script, packages, TORCHGANG_PRELOAD="named ranked broken")
    assert "ahead: ['named', 'peft']" in log and "seen: 0 own set" in log
    assert re.findall(r"warning: (\w+) is not imported ahead.* because (\w+ \w+:? \w+)", log) == [
        ("trl", "the script sets"),
        ("ranked", "it reads RANK"),
        ("broken", "that fails: no"),
    ]


@pytest.mark.parametrize(("adapters", "preload"), [("true", ""), ("true", "pytorch_lightning"), ("false", "")])
def test_a_trainer_of_an_untested_release_is_left_alone_in_one_line(tmp_path, adapters, preload):
    packages = {
        "pytorch_lightning/__init__.py": "__version__ = '9.0.1'; from .trainer.trainer import Trainer",
        "pytorch_lightning/trainer/trainer.py": "class Trainer:\n    def fit(self, model): print('fits', model)",
    }
    script = "import pytorch_lightning; pytorch_lightning.Trainer().fit('a model')"
    log = with_packages(tmp_path, script, packages, TORCHGANG_ADAPTERS=adapters, TORCHGANG_PRELOAD=preload)
    assert "fits a model" in log
    assert log.count("not tested with pytorch_lightning 9.0.1, so it leaves this") == (adapters == "true")
