"""Someone at a terminal beside the test cluster."""

import json
import subprocess

import yaml

from tests.lab.lab import SCRIPT
from tests.support import BIN, wait_until


class User:
    def __init__(self, space, kubeconfig=None):
        self.space = space
        self._prefix = ["env", f"KUBECONFIG={kubeconfig}"] if kubeconfig else []
        self._flags = [] if kubeconfig else ["-n", space.name]

    @classmethod
    def editor(cls, space, name="editor"):
        """Has the namespace's `edit` role and nothing else. Its context names the namespace."""
        space.kubectl("create", "serviceaccount", name)
        space.kubectl("create", "rolebinding", name, "--clusterrole=edit", f"--serviceaccount={space.name}:{name}")
        config = yaml.safe_load(space.kubectl("config", "view", "--flatten", "--minify"))
        config["users"][0]["user"] = {"token": space.kubectl("create", "token", name).strip()}
        config["contexts"][0]["context"]["namespace"] = space.name
        (file := space.lab.directory / f"{space.name}-{name}.kubeconfig").write_text(yaml.safe_dump(config))
        return cls(space, file)

    def __call__(self, command, *arguments, status=0, cwd="."):
        done = self.space.lab.run("env", f"--chdir={cwd}", *self._words(command, arguments), stdin="", check=False)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def start(self, command, *arguments):
        words = [SCRIPT, "run", *self._words(command, arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(words, env=self.space.lab.env, text=True, **pipes)

    def json(self, command, *arguments):
        return json.loads(self(command, *arguments, "-o", "json").stdout)

    def why(self, name, reason, saying=""):
        """Waits for that answer, as the cluster takes a moment to show a fault."""

        def look():
            answer = self.json("why", name)
            print(answer)
            return answer if answer["reason"] == reason and saying in answer["cause"] else None

        return wait_until(look, f"{name} to be {reason}", seconds=45, pause=1)

    def _words(self, command, arguments):
        return [*self._prefix, str(BIN / "torchgang"), command, *self._flags, *map(str, arguments)]


def write_run(directory, name, script, **spec):
    """A Run whose pods run a few lines of plain Python, which costs far less than importing torch."""
    small = {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}}
    spec = {"nodes": 2, "command": ["python3", "-u", "-c", script], "resources": small} | spec
    run = {"apiVersion": "torchgang.dev/v1alpha1", "kind": "Run", "metadata": {"name": name}, "spec": spec}
    (file := directory / f"{name}.yaml").write_text(yaml.safe_dump(run))
    return file


def rendered(file):
    return subprocess.run([BIN / "torchgang", "render", file], capture_output=True, text=True, check=True).stdout
