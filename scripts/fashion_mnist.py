"""Put Fashion-MNIST into DIRECTORY for `make run`: from Debian's package if installed, else from the publisher.

Where the publisher cannot be reached and apt can, it unpacks Debian's package, which needs no root.
"""

import gzip
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "trainer/classifier"))

from download import download
from sources import FASHION_FILES, FASHION_FOLDER, FASHION_URLS
from torchgang_loop import SettingsError
from torchgang_runtime.volume import replace_file

PACKAGE = "dataset-fashion-mnist"
IN_PACKAGE = "usr/share/datasets/fashion-mnist"


def unpack_debian_package(scratch: Path) -> Path:
    (scratch / "lists/partial").mkdir(parents=True)
    apt = ["apt-get", "-qq", f"-oDir::State::Lists={scratch}/lists", f"-oDir::Cache={scratch}", "-oAPT::Sandbox::User="]
    for command in ([*apt, "update"], [*apt, "download", PACKAGE]):
        subprocess.run(command, cwd=scratch, check=True)
    subprocess.run(["dpkg-deb", "--extract", next(scratch.glob("*.deb")), scratch], check=True)
    return scratch / IN_PACKAGE


def fetch(directory: Path) -> None:
    installed = Path("/", IN_PACKAGE)
    if installed.is_dir() or not shutil.which("apt-get"):
        download([installed.as_uri()] if installed.is_dir() else FASHION_URLS, FASHION_FILES, directory)
        return
    try:
        download(FASHION_URLS, FASHION_FILES, directory, pauses=())
    except SettingsError as error:
        print(f"The publisher's site cannot be used; trying Debian's {PACKAGE}.", file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            try:
                download([unpack_debian_package(Path(scratch)).as_uri()], FASHION_FILES, directory)
            except subprocess.CalledProcessError:
                raise error from None


def unzip(directory: Path) -> None:
    """Spares every start half a second. It is also the layout that torchvision reads."""
    for packed in (directory / name for name in FASHION_FILES):
        if not packed.with_suffix("").exists():
            replace_file(packed.with_suffix(""), gzip.decompress(packed.read_bytes()))


if __name__ == "__main__":
    try:
        fetch(Path(sys.argv[1], FASHION_FOLDER))
        unzip(Path(sys.argv[1], FASHION_FOLDER))
    except SettingsError as problem:
        sys.exit(f"error: {problem}")
