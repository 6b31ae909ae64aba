"""Fetches a data set's files once per volume, however many ranks and runs ask at the same moment."""

import hashlib
import http.client
import os
import time
import urllib.error
import urllib.request
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from torchgang_loop import SettingsError
from torchgang_runtime.volume import names_in, once, writing_to

TIMEOUT_SECONDS = 30.0
PAUSES_BETWEEN_TRIES = (1.0, 4.0, 15.0)
# A server that trickles never trips the socket's time-out.
SLOWEST_BYTES_PER_SECOND = 10_000


def download(
    url: str, files: Mapping[str, Collection[str]], directory: Path, *, pauses: Sequence[float] = PAUSES_BETWEEN_TRIES
) -> None:
    """Put `files` (each name with its accepted MD5 sums) into `directory`. None appears until all are verified."""

    def missing() -> list[str]:
        return sorted(set(files) - names_in(directory))

    def fetch_all() -> None:
        # With the lock held, any partial file is a dead process's.
        for leftover in directory.glob(".*.partial"):
            leftover.unlink(missing_ok=True)
        partial = {name: directory / f".{name}.{os.urandom(4).hex()}.partial" for name in missing()}
        try:
            for name, path in partial.items():
                _fetch_with_retries(f"{url.rstrip('/')}/{name}", files[name], path, pauses)
            for name, path in partial.items():
                path.replace(directory / name)
        finally:
            for path in partial.values():
                path.unlink(missing_ok=True)

    with writing_to(directory):
        directory.mkdir(parents=True, exist_ok=True)
        once(
            directory / ".download.lock",
            is_done=lambda: not missing(),
            work=fetch_all,
            on_wait=lambda: print(f"waiting for another process to download into {directory}", flush=True),
        )


class _TransferError(Exception):
    pass


def _fetch_with_retries(url: str, checksums: Collection[str], path: Path, pauses: Sequence[float]) -> None:
    for pause in (*pauses, None):
        print(f"downloading {url}", flush=True)
        try:
            found = _fetch(url, path)
            if found in checksums:
                return
            problem = f"its MD5 sum is {found}, not {' or '.join(checksums)}"
        except _TransferError as error:
            problem = str(error)
            cause = error.__cause__
            if isinstance(cause, ValueError) or (
                isinstance(cause, urllib.error.HTTPError) and cause.code in (403, 404)
            ):
                break
        if pause is not None:
            print(f"warning: {problem}; trying again in {pause:g} s", flush=True)
            time.sleep(pause)
    raise SettingsError(
        f"cannot download {url}: {problem}. Set the hyperparameter `mirror` to a URL that has this file, "
        f"or put the data set's files into {path.parent} yourself."
    )


def _fetch(url: str, path: Path) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    with path.open("wb") as file:
        for block in _blocks(url):
            digest.update(block)
            file.write(block)
        file.flush()
        os.fsync(file.fileno())
    return digest.hexdigest()


def _blocks(url: str) -> Iterator[bytes]:
    """Apart from the writing, so that a full disk is not taken for a bad network."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            while block := response.read1(1 << 20):
                deadline += len(block) / SLOWEST_BYTES_PER_SECOND
                if time.monotonic() > deadline:
                    raise TimeoutError(f"it sends less than {SLOWEST_BYTES_PER_SECOND} bytes a second")
                yield block
    except (OSError, http.client.HTTPException, ValueError) as error:
        raise _TransferError(str(getattr(error, "reason", error))) from error
