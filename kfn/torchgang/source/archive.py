"""Packs source files for ConfigMaps or for the output volume. trainer/launcher/source.py unpacks them."""

import gzip
import hashlib
import io
import json
import tarfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from typing import IO

from torchgang.kube.manifests import HASH_LENGTH
from torchgang.source.tree import SourceFile

# In base64 this is 240 KiB. Client-side apply copies each object into an annotation of at most 256 KiB.
PART_BYTES = 180 * 1024
# Of what goes into ConfigMaps.
MAX_COMPRESSED_BYTES, MAX_PLAIN_BYTES = 3 * 2**20, 32 * 2**20
_GROUPS, _ALONE_BYTES = 64, 2**20

# For each file, in the order of their paths: the path, its SHA-256, whether it is executable, and a link's target.
Listing = list[list[str | bool | None]]


def listing_of(files: Iterable[SourceFile]) -> Listing:
    return [
        [file.path, hashlib.sha256(file.content).hexdigest(), file.is_executable, file.link_target] for file in files
    ]


def digest_of_listing(listing: Listing) -> str:
    """Of the files themselves, since another zlib may compress them to other bytes."""
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()


def content_digest(files: list[SourceFile]) -> str:
    return digest_of_listing(listing_of(files))[:HASH_LENGTH]


def for_config_maps(files: list[SourceFile]) -> list[bytes]:
    """The parts of one archive. There are none if it is too large."""
    if sum(len(file.content) for file in files) > MAX_PLAIN_BYTES:
        return []
    content = pack(files, give_up_above=MAX_COMPRESSED_BYTES)
    starts = range(0, len(content), PART_BYTES) if len(content) <= MAX_COMPRESSED_BYTES else ()
    return [content[start : start + PART_BYTES] for start in starts]


def for_volume(files: list[SourceFile], present: Collection[str]) -> Iterator[tuple[str, bytes]]:
    """The names and contents of what a run's store lacks: archives, and last the listing that says they are all there.

    An archive is named by its files, so after an edit only the one that holds it is sent.
    """
    listing = listing_of(files)
    if (listing_name := f"{digest_of_listing(listing)}.json") in present:
        return
    groups: dict[str | int, list[SourceFile]] = {}
    for file in files:
        group = zlib.crc32(file.path.encode(errors="surrogateescape")) % _GROUPS
        groups.setdefault(file.path if len(file.content) > _ALONE_BYTES else group, []).append(file)
    parts = {f"{digest_of_listing(listing_of(group))[:24]}.tar.gz": group for group in groups.values()}
    yield from ((name, pack(group)) for name, group in parts.items() if name not in present)
    yield listing_name, json.dumps({"files": listing, "parts": list(parts)}).encode()


def pack(files: list[SourceFile], *, give_up_above: float = float("inf")) -> bytes:
    packed = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT, encoding="utf-8") as archive,
    ):
        for file in files:
            member = tarfile.TarInfo(file.path)
            member.size, member.mode = len(file.content), 0o755 if file.is_executable else 0o644
            if file.link_target is not None:
                member.type, member.linkname = tarfile.SYMTYPE, file.link_target
            archive.addfile(member, io.BytesIO(file.content))
            if packed.tell() > give_up_above:
                break
    return packed.getvalue()


def unpack(packed: IO[bytes]) -> list[SourceFile]:
    files = []
    with tarfile.open(fileobj=packed, mode="r:gz", encoding="utf-8") as archive:
        for member in archive:
            content = archive.extractfile(member) if member.isfile() else None
            is_executable, target = bool(member.mode & 0o100), member.linkname or None
            files.append(SourceFile(member.name, content.read() if content else b"", is_executable, target))
    return files
