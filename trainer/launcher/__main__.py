"""python3 -I -S launcher COMMAND..."""

import os
import signal
import sys

if __name__ == "__main__":
    # PID 1 loses a signal that it has no handler for, so this comes before the imports.
    # It raises nothing: Python drops an exception that meets one of the import system's callbacks.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    # Run as a directory, this package is not yet importable, and neither are those beside it.
    sys.path[0] = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))  # noqa: PTH100, PTH120
    from launcher.main import main

    sys.exit(main(sys.argv[1:]))
