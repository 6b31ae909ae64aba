"""Reads YAML or JSON as people save it, and remembers the line of every field.

No type is guessed here. An unquoted scalar stays text, marked as Bare, until its field says what it is:
that is how `010` can be ten nodes in one place and three characters in another.
"""

import codecs
import re
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import yaml

from torchgang.errors import Finding, FindingsError, InputError, Severity, dotted
from torchgang.kube.manifests import scalar_style
from torchgang.kube.objects import FieldPath
from torchgang.kube.yaml_guard import Limits, OverLimit, guarded_events, line_of

MAX_BYTES = 256 * 1024
LIMITS = Limits(depth=32, values=20_000, characters=MAX_BYTES, only_aliased=False)


_TEXT = "tag:yaml.org,2002:str"
_NULLS = {"", "~", "null", "Null", "NULL"}
# UTF-32's marks begin like UTF-16's, so they are tried first.
_BYTE_ORDER_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)
# How JSON escapes an emoji. YAML has no such pairs.
_SURROGATE_PAIR = re.compile(r"(\\\\)|\\u(d[89ab][0-9a-f]{2})\\u(d[c-f][0-9a-f]{2})", re.IGNORECASE)

_CAUSES = (
    (r"(?m)^```", "Remove the lines of ``` around it."),
    (r"(?m)(:|^ *)\xa0", "Replace its no-break spaces, which come from a web page, with plain ones."),
    (r"(?m)^ *\t", "Indent with spaces, not tabs."),
)
_GENERAL_FIX = "Align the indentation, close every bracket, and quote text that holds ': ' or starts with a symbol."


class Bare(str):
    """A scalar that was written without quotes."""


class InheritedLine(int):
    """A line that knows its file, which may be one that the Run extends."""

    file: str

    @classmethod
    def of(cls, line: int, file: str) -> "InheritedLine":
        made = cls(line)
        made.file = getattr(line, "file", file)
        return made


@dataclass
class Document:
    file: str
    value: Any = None
    lines: dict[FieldPath, int] = field(default_factory=dict)
    overridden: set[FieldPath] = field(default_factory=set)
    findings: list[Finding] = field(default_factory=list)

    def report(self, path: FieldPath, message: str, fix: str, severity: Severity = "error") -> None:
        ancestors = [path[:length] for length in range(len(path), -1, -1)]
        nearest = next((known for known in ancestors if known in self.overridden or known in self.lines), ())
        file, line = ("--set", None) if nearest in self.overridden else (self.file, self.lines.get(nearest))
        file, line = getattr(line, "file", file), line and int(line)
        new = Finding(rule="run", severity=severity, message=message, fix=fix, file=file, line=line, field=dotted(path))
        # Each node group meets the faults of the spec again.
        if new not in self.findings[-100:]:
            self.findings.append(new)

    def raise_errors(self) -> None:
        if any(finding.severity == "error" for finding in self.findings):
            raise FindingsError(self.findings)


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            return parse(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Name a Run file or a kustomization directory."
        ) from None


def parse(content: bytes, file: str) -> Document:
    """Faults that leave the rest readable, such as a duplicate key, are reported in the document; others are raised."""
    reader = _Reader(Document(file))
    if len(content) > MAX_BYTES:
        reader.fail(None, f"The file is larger than {MAX_BYTES // 1024} KiB.", "Move bulky data into code.dir.")
    text = decode(content, file)
    if text.lstrip().startswith("{"):
        text = _SURROGATE_PAIR.sub(_join_surrogates, text.expandtabs(1))
    try:
        reader.read(text)
    except OverLimit as error:
        reader.fail(error.line, str(error), error.fix)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        begun = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        reader.fail(line, f"This is not valid YAML: {error.problem}{begun}.", fix_for_syntax(text))
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        reader.fail(line, "There is a control character here.", "Remove it, and save the file as UTF-8.")
    return reader.document


def fix_for_syntax(text: str) -> str:
    return next((fix for pattern, fix in _CAUSES if re.search(pattern, text)), _GENERAL_FIX)


def decode(content: bytes, file: str) -> str:
    encoding = next((name for marks, name in _BYTE_ORDER_MARKS if content.startswith(marks)), "utf-8-sig")
    if b"\0" in content[:2] and encoding == "utf-8-sig":
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    try:
        # Old DOS editors end a file with Ctrl-Z.
        return content.decode(encoding).removesuffix("\x1a")
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        _Reader(Document(file)).fail(line, "The text is neither UTF-8 nor UTF-16.", "Save the file as UTF-8.")


def _join_surrogates(match: re.Match[str]) -> str:
    return match[1] or bytes.fromhex(match[2] + match[3]).decode("utf-16-be")


class _Reader:
    """Builds values from the parser's events, which know their lines and their quotes."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.anchors: dict[str, Any] = {}

    def fail(self, line: int | None, message: str, fix: str) -> NoReturn:
        fault = Finding(rule="run", message=message, fix=fix, file=self.document.file, line=line)
        raise FindingsError([*self.document.findings, fault]) from None

    def read(self, text: str) -> None:
        self.events = guarded_events(text, LIMITS)
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                value = self._value(event, ())
                if value is None:
                    continue
                if self.document.value is not None:
                    self.fail(line_of(event), "A second document starts here.", "Keep the Run in a file of its own.")
                self.document.value = value
                self.document.lines[()] = line_of(event)

    def _value(self, event: yaml.Event, path: FieldPath) -> Any:
        assert isinstance(event, yaml.NodeEvent)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                fix = f"Define &{event.anchor} first, or quote text that starts with *."
                self.fail(line_of(event), f"*{event.anchor} refers to no finished anchor.", fix)
            return deepcopy(self.anchors[event.anchor])
        tag = getattr(event, "tag", None)
        if tag and not tag.startswith("tag:yaml.org,2002:"):
            self.fail(line_of(event), f"The tag {tag} has no meaning here.", "Quote text that starts with !.")
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            is_bare = not event.style and tag != _TEXT
            value = bare(event.value) if is_bare else event.value
        else:
            value = self._list(path) if isinstance(event, yaml.SequenceStartEvent) else self._mapping(path)
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def _list(self, path: FieldPath) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            self.document.lines[*path, len(items)] = line_of(event)
            items.append(self._value(event, (*path, len(items))))
        return items

    def _mapping(self, path: FieldPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                self.fail(line_of(event), "A key must be plain text.", "Quote a value that starts with {{.")
            key = event.value
            first = self.document.lines.get((*path, key))
            self.document.lines[*path, key] = line_of(event)
            if key in own:
                self.document.report((*path, key), f"This key is already set on line {first}.", "Keep only one.")
            value = self._value(next(self.events), (*path, key))
            if key != "<<" or event.style:
                own[key] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    self.fail(line_of(event), "<< can merge only mappings.", "Point it at a mapping's anchor.")
                merged = source | merged
        return merged | own


class _Writer(yaml.SafeDumper):
    pass


_Writer.add_representer(str, lambda writer, text: writer.represent_scalar(_TEXT, text, scalar_style(text)))
# Under the tag that its bare form has, or it would be quoted.
_Writer.add_representer(Bare, lambda writer, text: writer.represent_scalar(_tag_of(writer, text), str(text)))


def _tag_of(writer: Any, text: str) -> str:
    return str(writer.resolve(yaml.ScalarNode, text, (True, False)))


def as_yaml(value: Any) -> str:
    """What `parse` reads back as the same value."""
    return yaml.dump(value, Dumper=_Writer, allow_unicode=True, sort_keys=False, width=2**30)


def bare(text: str) -> Bare | None:
    return None if text in _NULLS else Bare(text)
