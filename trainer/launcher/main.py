"""A pod's life: read the settings, set up, take part in the gang, and say why it has ended."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from torchgang_gang import exits
from torchgang_gang.agent_state import Signalled, StacksAsked
from torchgang_gang.event_loop import EventLoop
from torchgang_gang.exits import Ending, Exit
from torchgang_gang.keeper import SLOW_SECONDS
from torchgang_gang.settings import LEADER, Settings
from torchgang_runtime import contract, events, volume
from torchgang_runtime.events import Cause, Reason
from torchgang_runtime.log import Log
from torchgang_workers import gpus, processes
from torchgang_workers.environment import Environment, fill_at_start, note_environment
from torchgang_workers.hook import STACKS_SIGNAL
from torchgang_workers.results import Results
from torchgang_workers.runner import CommandRunner

from .agent import Agent
from .definition import Definition
from .experiment import name_experiment, read_params, warn_of_other_name
from .hold import hold
from .narrator import Narrator
from .network import prepare_network
from .notify import Notifier
from .record import Recorder
from .requirements import install_requirements
from .settings import read_settings
from .source import await_source, enter_working_dir, unpack_source
from .starts import Starts
from .store import Store
from .variables import secret_of, variables_of

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
CLOSE_LOG_SECONDS = 10.0
CLOSE_RECORD_SECONDS = 0.5  # within a grace period
# The kubelet keeps so much of a termination message.
TERMINATION_BYTES = 4096


def main(command: list[str]) -> int:
    log = Log()
    notifier = Notifier(log)
    sys.unraisablehook = _signal_again
    try:
        for number in STOP_SIGNALS:
            signal.signal(number, _stop_at_once)
        with contextlib.ExitStack() as life:
            ending = _run(command, log, notifier, life)
    except Exit as early:
        ending = early.ending
    except contract.SettingsError as error:
        ending = Ending(contract.EXIT_WRONG_SETTINGS, Cause(Reason.VOLUME, str(error)))
    except OSError as error:
        message = f"a volume or the node has failed this pod: {error}"
        ending = Ending(contract.EXIT_NODE_FAULT, Cause(Reason.NODE_FAULT, message))
    finally:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        for pid in processes.descendants():
            processes.send(pid, signal.SIGKILL)
    notifier.tell_of_end(ending)
    hold(ending, log, STOP_SIGNALS)
    notifier.close()
    return _say_last_words(ending, log)


def _stop_at_once(*_: object) -> None:
    raise Exit("told to stop before the first rendezvous", contract.EXIT_STOPPED, Reason.STOPPED)


def _signal_again(dropped: sys.UnraisableHookArgs) -> None:
    """Python drops what a handler raises inside a finalizer or a weak reference's callback."""
    if isinstance(dropped.exc_value, Exit):
        threading.Timer(0.1, signal.pthread_kill, (threading.main_thread().ident, signal.SIGTERM)).start()
    else:
        sys.__unraisablehook__(dropped)


def _run(command: list[str], log: Log, notifier: Notifier, life: contextlib.ExitStack) -> Ending:
    gpus.add_driver_libraries(os.environ)
    settings = read_settings(os.environ, command)
    metrics = None
    if port := os.environ.get(contract.METRICS_PORT):
        from .metrics import MetricsServer

        metrics = MetricsServer(int(port), log)
    params = read_params(os.environ)
    experiment = settings.output_root / settings.run / name_experiment(os.environ, params, command)
    log.say(f"pod {settings.pod} of {settings.nodes} on node {settings.node_name}, {settings.gpus}")
    first = log.status._replace(pod=settings.pod, node=settings.node_name, directory=str(experiment))
    log.emit(first, f"experiment directory: {experiment}")
    definition = Definition(experiment, os.environ, params, command)
    recorder = Recorder(settings, experiment, definition, log)
    with _watching_volume(settings, log, notifier), volume.writing_to(experiment):
        if definition.is_finished(log):
            log.status = recorder.recall(log.status)
            return exits.ALREADY_FINISHED
        starts = Starts(settings, experiment)
        life.callback(_within, CLOSE_RECORD_SECONDS, starts.end)
        starts.begin()
        if settings.pod == LEADER or settings.elects_leader:
            warn_of_other_name(experiment, os.environ, params, command, log)
            definition.create()
        log.files.open(experiment, settings.revision, settings.pod, settings.nodes)
        templates = variables_of(experiment, dict(os.environ))
        if settings.framework != "pytorch":
            templates.pop(contract.SNAPSHOT_DIR, None)
        secret = secret_of(experiment, settings.revision) if templates.get(contract.SNAPSHOT_DIR) else b""
    prepare_network(templates, log)

    env = fill_at_start(settings, templates, params)
    # Hidden, to be out of the way of `rm -rf $TMPDIR/*`. Not removed: the pod's /tmp goes with the pod.
    scratch = Path(tempfile.mkdtemp(prefix=contract.SCRATCH_PREFIX))
    await_source(env, settings.meet_seconds, log)
    unpack_source(env)
    enter_working_dir(env)
    note_environment(scratch, env)
    install_requirements(env, scratch, log)
    note_environment(scratch, env)
    runner = _runner_for(settings)(settings, Environment(settings, templates, env, params, scratch), log)

    loop = EventLoop()
    results = Results(settings, env, lambda: unpack_source(dict(env)), log)
    store = Store(settings, experiment, env, secret, log) if secret else None
    narrator = Narrator(log, recorder, notifier.tell_of_stall)
    agent = Agent(settings, experiment, runner, results, store, narrator, loop, starts.end)
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: agent.post(Signalled))
    signal.signal(STACKS_SIGNAL, lambda *_: agent.post(StacksAsked))
    signal.signal(signal.SIGCHLD, lambda *_: agent.poll_soon())
    if metrics:
        metrics.follow(agent)
    ending = agent.run()
    log.status = agent.narrator.status(agent.state)
    if not ending.status and not agent.state.report.generation and definition.reopens():
        return exits.FINISHED_MEANWHILE
    last = log.status._replace(kind="ended", state="ended", exit_status=ending.status)
    recorder.close(last, CLOSE_RECORD_SECONDS if agent.state.signalled_at else CLOSE_LOG_SECONDS)
    return ending


def _within(seconds: float, work: Callable[[], None]) -> None:
    """The volume may hang."""
    (thread := threading.Thread(target=work, daemon=True)).start()
    thread.join(seconds)


def _runner_for(settings: Settings) -> type[CommandRunner]:
    if settings.framework == "mpi":
        from torchgang_workers.mpi import MpiRunner

        return MpiRunner
    if settings.framework == "tensorflow":
        from torchgang_workers.tensorflow import TensorFlowRunner

        return TensorFlowRunner
    if settings.warm_workers:
        from torchgang_workers.warm import WarmRunner

        return WarmRunner
    return CommandRunner


@contextlib.contextmanager
def _watching_volume(settings: Settings, log: Log, notifier: Notifier) -> Iterator[None]:
    """A mount that hangs holds the main thread where not even a signal reaches it."""
    answered = threading.Event()

    def watch() -> None:
        if not answered.wait(min(SLOW_SECONDS, settings.meet_seconds)):
            cause = Cause(Reason.VOLUME, "the output volume does not answer")
            log.emit(log.status._replace(kind="waiting", cause=cause), f"warning: {cause.message}")
            if not answered.wait(settings.meet_seconds):
                message = f"giving up after {settings.meet_seconds:g} s: {cause.message}"
                notifier.tell_of_end(ending := exits.gave_up(Reason.VOLUME, message))
                notifier.close()
                os._exit(_say_last_words(ending, log))
            log.emit(log.status._replace(kind="status", cause=Cause()))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        answered.set()


def _say_last_words(ending: Ending, log: Log) -> int:
    """The termination message has them in English, and on its last line as an event."""
    last = log.status._replace(kind="ended", state="ended", time=round(time.time(), 3), exit_status=ending.status)
    message = ending.cause.message
    while True:
        event = last._replace(cause=ending.cause._replace(message=message))
        content = f"{message}\n{events.as_line(event)}".encode(errors="replace")
        if len(content) <= TERMINATION_BYTES or not message:
            break
        message = message[: len(message) * 3 // 4]
    # Opened without O_CREAT: outside a pod there is no such file.
    path = contract.setting(contract.TERMINATION_LOG)
    with contextlib.suppress(OSError), os.fdopen(os.open(path, os.O_WRONLY | os.O_TRUNC), "wb") as file:
        file.write(content)
    log.emit(last._replace(cause=ending.cause), ending.cause.message)
    log.close(CLOSE_LOG_SECONDS)
    return ending.status
