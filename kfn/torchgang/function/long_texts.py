"""Keeps long literal blocks away from ruamel.yaml, which would spend seconds on the code in our ConfigMaps."""

import hashlib
import re
import textwrap
from collections.abc import Iterable

import yaml

from torchgang.kube import manifests

_LONG = 500
_DIGEST_LINE = re.compile(r"^( *)([0-9a-f]{64})$", re.MULTILINE)


class LongTexts:
    def __init__(self) -> None:
        self._by_digest: dict[str, str] = {}

    def take_out(self, content: bytes, events: Iterable[yaml.Event]) -> bytes:
        """`content`, with a digest in the place of each long block's lines. `events` are those of its parsing."""
        lines = content.splitlines(keepends=True)
        for event in events:
            if not isinstance(event, yaml.ScalarEvent) or event.style != "|" or len(event.value) < _LONG:
                continue
            assert event.start_mark is not None
            text, first = event.value.rstrip("\n"), event.start_mark.line + 1
            block = lines[first : first + text.count("\n") + 1]
            # YAML knows more line breaks than `lines` does, so the block may be elsewhere.
            if manifests.scalar_style(text) == "|" and b"".join(block).split() == text.encode().split():
                self._by_digest[digest := hashlib.sha256(text.encode()).hexdigest()] = text
                indent = block[0].removesuffix(block[0].lstrip(b" "))
                lines[first : first + len(block)] = [indent + digest.encode() + b"\n", *[b""] * (len(block) - 1)]
        return b"".join(lines)

    def put_back(self, dumped: str) -> str:
        def block(line: re.Match[str]) -> str:
            return textwrap.indent(self._by_digest.get(line[2], line[2]), line[1], lambda each: each != "\n")

        return _DIGEST_LINE.sub(block, dumped)
