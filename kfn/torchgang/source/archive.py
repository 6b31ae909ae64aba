"""Packs source files into parts that fit ConfigMaps. trainer/launcher/source.py unpacks them."""

import gzip
import hashlib
import io
import tarfile

from torchgang.kube.manifests import digest
from torchgang.source.tree import SourceFile, TooLarge

# In base64 this is 240 KiB. Client-side apply copies each object into an annotation of at most 256 KiB.
PART_BYTES = 180 * 1024
MAX_COMPRESSED_BYTES = 3 * 2**20


def content_digest(files: list[SourceFile]) -> str:
    """Of the files themselves, since another zlib may compress them to other bytes."""
    return digest(
        [[file.path, hashlib.sha256(file.content).hexdigest(), file.is_executable, file.link_target] for file in files]
    )


def pack(files: list[SourceFile]) -> list[bytes]:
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
            if packed.tell() > MAX_COMPRESSED_BYTES:
                break
    content = packed.getvalue()
    if len(content) > MAX_COMPRESSED_BYTES:
        sizes = {file.path: len(file.content) for file in files}
        raise TooLarge(f"Compressed, the directory is larger than {MAX_COMPRESSED_BYTES // 2**20} MiB.", sizes)
    return [content[start : start + PART_BYTES] for start in range(0, len(content), PART_BYTES)]
