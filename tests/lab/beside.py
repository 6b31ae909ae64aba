"""Servers that run beside the test cluster."""

import contextlib
import json
import subprocess
import sys

import psutil

from tests.lab.lab import API, SCRIPT
from tests.support import SCRIPTS


@contextlib.contextmanager
def beside(lab, *command):
    """A server that the pods can reach, and that can reach them."""
    with subprocess.Popen(
        [SCRIPT, "run", *map(str, command)], env=lab.env, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            yield server
        finally:
            stop_family(server)


def stop_family(process):
    for each in (parent := psutil.Process(process.pid), *parent.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            each.kill()


@contextlib.contextmanager
def webhook(space, directory):
    """Its URL is in the Secret `hook`. Yields a function that gives the posts so far."""
    with beside(space.lab, sys.executable, SCRIPTS / "webhook.py", directory / "posts", API) as server:
        url = f"{server.stdout.readline().strip()}/s3cret/200"
        space.kubectl("create", "secret", "generic", "hook", f"--from-literal=url={url}")
        yield lambda: list(map(json.loads, (directory / "posts").read_text().splitlines()))
