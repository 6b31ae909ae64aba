"""Fetches a data set's files once per volume, however many ranks and runs ask at the same moment."""

import contextlib
import hashlib
import http.client
import os
import time
import urllib.error
import urllib.request
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from torchgang_loop import SettingsError
from torchgang_runtime.volume import move_whole, names_in, once, writing_to

TIMEOUT_SECONDS = 30.0
PROGRESS_SECONDS = 30.0
PAUSES_BETWEEN_TRIES = (1.0, 4.0, 15.0)
# A server that trickles never trips the socket's time-out.
SLOWEST_BYTES_PER_SECOND = 10_000
# Below this, the other sources get a try first.
FAIR_BYTES_PER_SECOND = 500_000
_BLOCK = 1 << 20


def download(
    urls: Sequence[str],
    files: Mapping[str, Collection[str]],
    directory: Path,
    *,
    pauses: Sequence[float] = PAUSES_BETWEEN_TRIES,
) -> None:
    """Put `files` (each name with its accepted MD5 sums) into `directory`. None appears until all are verified."""

    def missing() -> list[str]:
        return sorted(set(files) - names_in(directory))

    def fetch_all() -> None:
        partials: dict[str, _Partial] = {}
        try:
            for name in missing():
                with contextlib.closing(partials.setdefault(name, _Partial(directory, name))) as partial:
                    _fetch([f"{url.rstrip('/')}/{name}" for url in urls], files[name], partial, pauses)
        except (SettingsError, OSError):
            # What a stop or a kill leaves, the next try goes on from.
            for partial in partials.values():
                partial.path.unlink(missing_ok=True)
            raise
        for name, partial in partials.items():
            move_whole(partial.path, directory / name)

    with writing_to(directory):
        directory.mkdir(parents=True, exist_ok=True)
        once(
            directory / ".download.lock",
            is_done=lambda: not missing(),
            work=fetch_all,
            on_wait=lambda: print(f"waiting for another process to download into {directory}", flush=True),
        )


class _TransferError(Exception):
    def __init__(self, problem: str, *, is_final: bool = False) -> None:
        super().__init__(problem)
        self.is_final = is_final


class _Partial:
    """The beginning of a file. It is written in one go under a fresh name, since a bucket cannot append."""

    def __init__(self, directory: Path, name: str) -> None:
        self._directory, self._name = directory, name
        leftovers = list(directory.glob(f".{name}.*.partial"))
        self._begin()
        # Copied and not reopened, as its writer may be frozen and not dead.
        for path in sorted(leftovers, key=lambda path: path.stat().st_size)[-1:]:
            with path.open("rb") as file:
                self.extend(iter(lambda: file.read(_BLOCK), b""))
        for path in leftovers:
            path.unlink(missing_ok=True)

    def _begin(self) -> None:
        self.path = self._directory / f".{self._name}.{os.urandom(4).hex()}.partial"
        self._file, self.digest, self.size = self.path.open("wb"), hashlib.md5(usedforsecurity=False), 0

    def extend(self, blocks: Iterable[bytes]) -> None:
        for block in blocks:
            self._file.write(block)
            self._file.flush()
            self.digest.update(block)
            self.size += len(block)

    def start_again(self) -> None:
        self._file.close()
        self.path.unlink(missing_ok=True)
        self._begin()

    def close(self) -> None:
        with self._file:
            os.fsync(self._file.fileno())


def _fetch(urls: list[str], checksums: Collection[str], partial: _Partial, pauses: Sequence[float]) -> None:
    problems: dict[str, str] = {}
    slowest = FAIR_BYTES_PER_SECOND if len(urls) > 1 else SLOWEST_BYTES_PER_SECOND
    for pause in (*pauses, None):
        for url in list(urls):
            try:
                if partial.digest.hexdigest() not in checksums:
                    _complete(url, checksums, partial, slowest)
                return
            except _TransferError as error:
                problems[url] = str(error)
                print(f"warning: {url}: {error}", flush=True)
                if error.is_final:
                    urls.remove(url)
        if pause is None or not urls:
            break
        print(f"trying again in {pause:g} s", flush=True)
        time.sleep(pause)
        slowest = SLOWEST_BYTES_PER_SECOND
    raise SettingsError(
        f"cannot download {', or '.join(f'{url}: {problem}' for url, problem in problems.items())}. "
        "Set the hyperparameter `mirror` to a URL that has this file, "
        f"or put the data set's files into {partial.path.parent} yourself."
    )


def _complete(url: str, checksums: Collection[str], partial: _Partial, slowest: float) -> None:
    print(f"downloading {url}" + f", from byte {partial.size}" * bool(partial.size), flush=True)
    partial.extend(_blocks(url, partial.size, slowest))
    if (found := partial.digest.hexdigest()) not in checksums:
        partial.start_again()
        raise _TransferError(f"its MD5 sum is {found}, not {' or '.join(checksums)}")


def _blocks(url: str, start: int, slowest: float) -> Iterator[bytes]:
    """Apart from the writing, so that a full disk is not taken for a bad network."""
    said_at = time.monotonic()
    deadline = said_at + TIMEOUT_SECONDS
    try:
        request = urllib.request.Request(url, headers={"Range": f"bytes={start}-"} if start else {})
        with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            # A server may ignore the range, and send it all.
            position = said = start if response.status == http.HTTPStatus.PARTIAL_CONTENT else 0
            total = position + int(length) if (length := response.headers["Content-Length"]) else 0
            while block := response.read1(_BLOCK):
                yield block[max(start - position, 0) :]
                position += len(block)
                deadline += len(block) / slowest
                if (now := time.monotonic()) > deadline:
                    raise TimeoutError(f"it sends less than {slowest / 1e3:g} kB/s")
                if now - said_at > PROGRESS_SECONDS:
                    whole, rate = f" of {total / 1e6:.1f}" * bool(total), (position - said) / (now - said_at)
                    print(f"downloaded {position / 1e6:.1f}{whole} MB, at {rate / 1e3:,.0f} kB/s", flush=True)
                    said, said_at = position, now
            if position < total:
                raise ConnectionError(f"it stopped after {position} of {total} bytes")
    except urllib.error.HTTPError as error:
        # Otherwise nothing is left to send, and the checksum decides.
        if error.code != http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            raise _TransferError(error.reason, is_final=error.code in (403, 404)) from error
    except (OSError, http.client.HTTPException, ValueError) as error:
        raise _TransferError(str(getattr(error, "reason", error)), is_final=isinstance(error, ValueError)) from error
