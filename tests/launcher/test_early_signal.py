"""A SIGTERM during the launcher's start, at a moment when Python drops exceptions."""

import subprocess
import sys

from tests.support import ROOT

SIGNALLED_IN_A_FINALIZER = """
import signal, sys, time
from launcher import main

class Garbage:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

def set_up(*_):
    Garbage()
    time.sleep(30)
    sys.exit("the signal was lost")

main._run = set_up
sys.exit(main.main([]))
"""


def test_a_signal_that_meets_a_finalizer_still_stops_the_pod():
    command = [sys.executable, "-c", SIGNALLED_IN_A_FINALIZER]
    done = subprocess.run(command, cwd=ROOT / "trainer", capture_output=True, text=True)
    assert done.returncode == 143, done.stderr
    assert "told to stop" in done.stdout + done.stderr
