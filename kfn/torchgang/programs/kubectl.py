"""Every call to the cluster goes through kubectl, so that each cloud's login works as it does there."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import IO, Any

from torchgang import programs
from torchgang.errors import InputError
from torchgang.kube.objects import Object, kind_of, mapping, mappings, name_of, text

_REQUEST_TIMEOUT = "--request-timeout=30s"
_UNREACHABLE = re.compile(
    r"connection to the server|Unable to connect to the server|dial tcp|no such host|Timeout exceeded|deadline exceeded"
)
_KLOG = re.compile(r"[EWI]\d{4} \d\d:")


class ClusterError(InputError):
    """What went wrong with a call, in one line."""


class Unreachable(ClusterError):
    pass


class Forbidden(ClusterError):
    pass


class Kubectl:
    def __init__(self, *, namespace: str | None, context: str | None, kubeconfig: str | None) -> None:
        self.given_namespace, self.context, self.kubeconfig = namespace, context, kubeconfig

    def within(self, namespace: str) -> "Kubectl":
        return Kubectl(namespace=namespace, context=self.context, kubeconfig=self.kubeconfig)

    @property
    def namespace(self) -> str:
        return self.given_namespace or text(self._config, "contexts", 0, "context", "namespace") or "default"

    @property
    def flags(self) -> str:
        """For a command that we suggest."""
        given = {"-n": self.given_namespace, "--context": self.context, "--kubeconfig": self.kubeconfig}
        return "".join(f" {flag} {shlex.quote(value)}" for flag, value in given.items() if value)

    @property
    def server(self) -> str:
        return text(self._config, "clusters", 0, "cluster", "server") or "the cluster"

    @cached_property
    def version(self) -> str:
        return text(json.loads(self.run("get", "--raw=/version")), "gitVersion")

    @cached_property
    def user(self) -> Object:
        """Empty if a proxy does not pass the question on. If more is wrong, the next call says so."""
        with contextlib.suppress(ClusterError):
            return mapping(json.loads(self.run("auth", "whoami", "--output=json")), "status", "userInfo")
        return {}

    def may(self, verb: str, resource: str) -> bool:
        kind, _, subresource = resource.partition("/")
        done = self._call(["auth", "can-i", verb, kind, f"--subresource={subresource}"])
        if not done.stdout.startswith(("yes", "no")):
            raise self.error(done.stderr)
        return done.stdout.startswith("yes")

    @cached_property
    def resources(self) -> set[str]:
        # One broken extension API fails the call, and the others are still listed.
        done = self._call(["api-resources", "--output=name"])
        if not done.stdout.strip():
            raise self.error(done.stderr)
        return set(done.stdout.split())

    def run(self, *arguments: str, objects: Sequence[Object] | None = None) -> str:
        """`objects` go to its stdin. The server's warnings go to ours."""
        # Not as a List, which kubectl would validate itself in place of the server.
        stdin = None if objects is None else "\n".join(map(json.dumps, objects))
        done = self._call([*arguments, *["--filename=-"] * (stdin is not None)], stdin)
        if done.returncode:
            raise self.error(done.stderr)
        sys.stderr.writelines(line for line in done.stderr.splitlines(True) if line.startswith("Warning"))
        return done.stdout

    def get(self, resource: str, *flags: str) -> list[Object]:
        """Nothing, if the cluster has no such resource."""
        if resource not in self.resources:
            return []
        return list(mappings(json.loads(self.run("get", resource, *flags, "--output=json")), "items"))

    def get_named(self, resource: str, name: str) -> Object | None:
        if resource not in self.resources or not name:
            return None
        found = self.run("get", resource, "--ignore-not-found", "--output=json", "--", name)
        return json.loads(found) if found.strip() else None

    def get_permitted(self, resources: Iterable[str], *flags: str) -> list[Object]:
        """Leaves out what may not be listed, unless that is all of them."""
        served = [resource for resource in resources if resource in self.resources]
        done = self._call(["get", ",".join(served), *flags, "--output=json"])
        refused = done.stderr.count("(Forbidden)")
        if done.returncode and not (0 < refused < len(served) and refused == done.stderr.count("Error from server")):
            raise self.error(done.stderr)
        return list(mappings(json.loads(done.stdout or "{}"), "items"))

    def delete(self, objects: Sequence[Object], *, seconds: int, cascade: str = "foreground") -> None:
        """Returns once they and their pods have gone. On a node that is down they never do, hence the limit."""
        if objects:
            flags = f"--cascade={cascade}", "--ignore-not-found", f"--timeout={seconds}s"
            self.run("delete", *map(reference, objects), *flags)

    def patch(self, manifest: Object, patch: Object, *flags: str) -> None:
        self.run("patch", reference(manifest), "--type=merge", f"--patch={json.dumps(patch)}", *flags)

    def start(
        self, *arguments: str, stdin: int = subprocess.DEVNULL, stderr: IO[Any] | int = subprocess.DEVNULL
    ) -> subprocess.Popen[bytes]:
        """For a call that streams."""
        return subprocess.Popen(self._command(arguments), stdin=stdin, stdout=subprocess.PIPE, stderr=stderr)

    def interact(self, *arguments: str) -> int:
        """For a call that has our terminal. Returns its exit status."""
        return subprocess.call(self._command(arguments))

    def lines(self, *arguments: str) -> Iterator[bytes]:
        """The output as it comes. A failure is raised after the last line."""
        with tempfile.TemporaryFile() as errors:
            with self.start(*arguments, stderr=errors) as process:
                yield from process.stdout or ()
            if process.returncode:
                errors.seek(0)
                raise self.error(errors.read().decode(errors="replace"))

    def error(self, stderr: str) -> ClusterError:
        lines = [line.strip() for line in stderr.splitlines() if line.strip() and not line.startswith("Warning")]
        said = " ".join([line for line in lines if not _KLOG.match(line)] or lines[-1:]) or "kubectl failed"
        said = re.sub(r"^(error|Error from server( \(\w+\))?): (error when \w+ \"STDIN\": )?", "", said)
        server = self.server
        if re.search(r"must be logged in|provide credentials|getting credentials|Unauthorized", said):
            return ClusterError(f"{server} does not accept your login ({said[:200]}). Log in to the cluster again.")
        if found := re.search(r"timed out waiting for the condition on (\S+)", said):
            return ClusterError(f"{found[1]} is deleted, but has not gone yet. See whether its pods' nodes are up.")
        # The server has answered if it is a webhook or a node that it cannot reach.
        if _UNREACHABLE.search(said) and not re.search("webhook|/containerLogs/", said):
            return Unreachable(f"cannot reach {server}: {said[:200].rstrip('.?')}. Check the network and --context.")
        if found := re.search(r'User "(.*?)" cannot (\w+) resource "(.*?)"(?:.*? in the namespace "(.*?)")?', said):
            user, verb, resource, namespace = found.groups()
            scope = f"in the namespace {namespace}" if namespace else "in this cluster"
            return Forbidden(
                f"{user} may not {verb} {resource} {scope}. Choose another with -n, or ask for that right."
            )
        if found := re.search(r'no matches for kind "(\w+)" in version "(.*?)"', said):
            return ClusterError(f"this cluster has no {found[1]} in {found[2]}. Install its CRD and controller first.")
        if found := re.search(r'namespaces "(.*?)" not found', said):
            return ClusterError(f"there is no namespace {found[1]}. Create it, or choose another with -n.")
        return ClusterError(f"the cluster refused: {said[:600]}")

    @cached_property
    def _program(self) -> list[str]:
        program = programs.find("kubectl")
        if program is None:
            raise InputError(f"kubectl is not on the PATH. {programs.how_to_install('kubectl')}")
        given = {"context": self.context, "kubeconfig": self.kubeconfig, "namespace": self.given_namespace}
        return [program, *(f"--{flag}={value}" for flag, value in given.items() if value)]

    @cached_property
    def _config(self) -> Object:
        """Empty in a pod, where kubectl uses the service account. With no context at all it would try localhost."""
        done = subprocess.run(
            [*self._program, "config", "view", "--minify", "--output=json"], capture_output=True, text=True
        )
        if done.returncode == 0:
            return dict(json.loads(done.stdout))
        if "current-context must exist" not in done.stderr:
            raise ClusterError(f"cannot use the kubeconfig: {' '.join(done.stderr.split()).removeprefix('error: ')}.")
        if "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise ClusterError("no cluster is chosen. Set KUBECONFIG or --context, as for kubectl.")
        return {}

    def _command(self, arguments: Sequence[str]) -> list[str]:
        # The flag would cut a wait or a stream short, and stops kubectl from using a pod's service account.
        limited = self._config and arguments[0] not in ("delete", "logs", "exec", "port-forward")
        return [*self._program, *([_REQUEST_TIMEOUT] if limited else []), *arguments]

    def _call(self, arguments: Sequence[str], stdin: str | None = None) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            self._command(arguments), input=stdin, capture_output=True, encoding="utf-8", errors="replace"
        )


def reference(manifest: Object) -> str:
    group, kind = kind_of(manifest)
    return f"{kind.lower()}{'.' * bool(group)}{group}/{name_of(manifest)}"
