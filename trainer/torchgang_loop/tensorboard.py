"""TensorBoard's event format, for scalars. Written here because the official image has no tensorboard package."""

from __future__ import annotations

import math
import struct
import time
from collections.abc import Mapping

from torchgang_runtime.lease import own_generation


def _crc_table_entry(crc: int) -> int:
    for _ in range(8):
        crc = (crc >> 1) ^ (0x82F63B78 if crc & 1 else 0)
    return crc


_CRC32C = [_crc_table_entry(byte) for byte in range(256)]


def file_name() -> str:
    """TensorBoard reads a run's files in the order of their names."""
    return f"events.out.tfevents.{time.time():.6f}.g{own_generation()}"


def file_header(wall_time: float, first_step: int = 0) -> bytes:
    version = _field(3, b"brain.Event:2")
    # SessionLog.START: TensorBoard forgets what this run's earlier files hold from that step on.
    restart = _field(7, b"\x08\x01")
    return _event(wall_time, 0, version) + _event(wall_time, first_step, restart)


def scalars(wall_time: float, step: int, values: Mapping[str, float]) -> bytes:
    tagged = (_field(1, tag.encode()) + b"\x15" + _float32(value) for tag, value in values.items())
    return _event(wall_time, step, _field(5, b"".join(_field(1, value) for value in tagged)))


def _float32(value: float) -> bytes:
    return struct.pack("<f", value if abs(value) < 3.4e38 else value * math.inf)


def _event(wall_time: float, step: int, body: bytes) -> bytes:
    """An Event protocol buffer in a TFRecord frame."""
    event = b"\x09" + struct.pack("<d", wall_time) + b"\x10" + _varint(step) + body
    length = struct.pack("<Q", len(event))
    return length + _masked_crc(length) + event + _masked_crc(event)


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _masked_crc(content: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in content:
        crc = _CRC32C[(crc ^ byte) & 255] ^ (crc >> 8)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)
