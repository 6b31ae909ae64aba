"""A shell beside a test cluster with some add-ons: python -m tests.lab [ADDON...]. The cluster ends with the shell."""

import os
import subprocess
import sys

from tests.lab import addons
from tests.lab.lab import SCRIPT, SHARED, running_lab

if unknown := [name for name in sys.argv[1:] if name not in addons.ADDONS]:
    sys.exit(f"There is no add-on {unknown[0]}. Use some of: {', '.join(addons.ADDONS)}.")
with running_lab(nodes=3) as lab:
    addons.start(lab, *sys.argv[1:])
    print(f"The cluster is up, with its logs in {lab.state}/log. `exit` stops it.", file=sys.stderr)
    shell = ["env", f"PATH={os.environ['PATH']}", f"{SHARED}={lab.directory}", "bash", "--norc"]
    subprocess.run([SCRIPT, "run", *shell], env=lab.env, check=False)
