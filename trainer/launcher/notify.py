"""Tells a webhook that the run has finished, failed or stalled: once, whichever of its pods know of it."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import threading
import time
from pathlib import Path

from torchgang_gang import exits
from torchgang_runtime import contract, volume
from torchgang_runtime.events import Cause, Event
from torchgang_runtime.lease import GENERATIONS_DIR, Kind
from torchgang_runtime.log import Log

PATIENCE_SECONDS = 5.0  # the most that a pod outlives its run for the webhook
VOLUME_SECONDS = 2.0
_LONGEST_CAUSE = 600
_PR_SET_DUMPABLE = 4


class Notifier:
    def __init__(self, log: Log) -> None:
        """Takes the URL out of the environment, before any other process is started."""
        self._log, self._url = log, os.environ.pop(contract.WEBHOOK_URL, "").strip()
        self._posts: dict[str, threading.Thread] = {}
        if self._url:
            import ctypes

            # Or a worker, which is the same user, could read it in /proc.
            ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
        elif contract.is_set(contract.NOTIFY):
            log.say("warning: nobody will be notified: the Secret that `notify` names is missing, or has no key url")

    def tell_of_end(self, ending: exits.Ending) -> None:
        is_last_try = os.environ.get(contract.FAILED_TRIES, "") == os.environ.get(contract.MOST_FAILED_TRIES)
        if ending.status in (
            contract.EXIT_GAVE_UP,
            contract.EXIT_WRONG_SETTINGS,
            *[contract.EXIT_NODE_FAULT] * is_last_try,
        ):
            self._begin("failed", "failed", ending.cause)
        elif ending == exits.FINISHED:
            self._begin("finished", "finished", ending.cause)

    def close(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        for post in self._posts.values():
            post.join(max(deadline - time.monotonic(), 0))
        if any(post.is_alive() for post in self._posts.values()):
            self._log.say("warning: the webhook has not answered in time")

    def tell_of_stall(self, cause: Cause) -> None:
        self._begin(f"stalled-{self._log.status.progress.step}", "stalled", cause)

    def _begin(self, occasion: str, state: str, cause: Cause) -> None:
        if self._url and occasion not in self._posts:
            arguments = occasion, self._log.status, _message(state, cause, self._log.status)
            self._posts[occasion] = threading.Thread(target=self._tell, args=arguments, daemon=True)
            self._posts[occasion].start()

    def _tell(self, occasion: str, event: Event, message: dict[str, object]) -> None:
        if _is_first(occasion, event) and (problem := _post(self._url, message)):
            self._log.say(f"warning: the webhook was not told that the run has {message['state']}: {problem}")


def _is_first(occasion: str, event: Event) -> bool:
    """Where the volume cannot decide, pod 0 is."""
    revision, group = os.environ.get(contract.REVISION, ""), contract.setting(contract.FIRST_POD)
    answers = [os.environ.get("PET_NODE_RANK", "0") == group == "0"]
    job = os.environ.get(contract.JOB_UID, "")

    def ask() -> None:
        """Each node group may be a Job of its own, and a revision that is submitted again has new ones."""
        with contextlib.suppress(OSError):
            for number in itertools.count():
                path = Path(event.directory, GENERATIONS_DIR, Kind.TOLD.file(f"{occasion}-{number}", revision))
                is_first = volume.create(path, f"{group} {job} {os.urandom(8).hex()}".encode())
                theirs = [] if is_first else path.read_text().split(" ")
                if theirs[:1] != [group] or theirs[1:2] == [job]:
                    answers.append(is_first)
                    return

    if event.directory:
        (asking := threading.Thread(target=ask, daemon=True)).start()
        asking.join(VOLUME_SECONDS + volume.SETTLE_SECONDS * volume.is_on_bucket(Path(event.directory)))
    return answers[-1]


def _message(state: str, cause: Cause, event: Event) -> dict[str, object]:
    run, namespace = os.environ.get(contract.RUN, ""), os.environ.get(contract.NAMESPACE, "")
    why = "".join(char for char in " ".join(cause.message.split()) if char.isprintable())[:_LONGEST_CAUSE].rstrip(".")
    when = f" at step {event.progress.step}" if event.progress else ""
    text = f"The run {run} in {namespace} has {state}{when}{f': {why}' * (state != 'finished')}."
    return {
        # A chat would take <!channel> or @all in a script's words for a call to everybody.
        "text": text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@\u200b"),
        "mrkdwn": False,
        "run": run,
        "namespace": namespace,
        "state": state,
        "revision": os.environ.get(contract.REVISION, ""),
        "experiment": Path(event.directory).name,
        "reason": cause.reason,
    }


def _post(url: str, message: dict[str, object]) -> str:
    """What went wrong, in words that have no part of the URL. It is sent again only if it surely was not taken."""
    from urllib import error, request

    # With no handler for redirects, which would turn the POST into a GET, nor for other schemes.
    opener, problem = request.OpenerDirector(), ""
    for handler in (request.ProxyHandler, request.HTTPHandler, request.HTTPSHandler, request.UnknownHandler):
        opener.add_handler(handler())
    for pause in (0, 0.5, 1):
        time.sleep(pause)
        try:
            post = request.Request(url, json.dumps(message).encode(), {"Content-Type": "application/json"})
            with opener.open(post, timeout=30) as answer:
                problem = "" if 200 <= answer.status < 300 else f"it has answered {answer.status}"
                if answer.status not in (429, 502, 503):
                    break
        except error.URLError as fault:
            problem = f"it cannot be reached ({type(fault.reason).__name__})"
        except Exception as fault:
            return f"its URL is wrong, or its answer is ({type(fault).__name__})"
    return problem
