"""Follows a shell script far enough to tell which commands it runs, with which words and variables."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from pathlib import PurePosixPath

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from torchgang.checks.unknown import LONGEST, OWN_ADDRESS, UNKNOWN, bounded
from torchgang.workloads.container import shell_call

_BREAK = "\x1f"  # where an unquoted value splits into words
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_EXPANSION = re.compile(r"\$\{?(\w+|[@*])(\[[@*]\])?(?:(:?[-=?]|##?|%%?)(.*))?\}?", re.DOTALL)
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_EQUALITY = {"=": True, "==": True, "-eq": True, "!=": False, "-ne": False}
_MOST_DEPTH, _MOST_SCRIPTS = 60, 16


@dataclass(frozen=True)
class ShellCommand:
    words: list[str]
    env: dict[str, str]
    env_is_open: bool  # something unread may have set other variables
    certain: bool = True  # not under a condition that could go either way
    awaited: bool = False  # the condition of a `while` or `until`
    gets_signals: bool = True  # no shell stands between the kubelet and it
    in_background: bool = False
    is_unread: bool = False  # a shell whose script is too long or too odd to follow

    @property
    def program(self) -> str:
        return PurePosixPath(self.words[0]).name


def run(
    words: list[str], env: dict[str, str], is_open: bool, read_file: Callable[[str], str | None]
) -> list[ShellCommand]:
    """The commands that a container's `words` come to. `read_file` knows the scripts that the manifests mount."""
    found = _Trace(read_file)
    if words:
        found.start(ShellCommand(words, env, is_open))
    return found.commands


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


@lru_cache(maxsize=64)
def _parse(script: str) -> Node:
    # A shell lets the last line end in a backslash, and the parser does not.
    return _parser().parse(script.rstrip().removesuffix("\\").encode(errors="replace")).root_node


def _text(node: Node | None) -> str:
    return node.text.decode(errors="replace") if node and node.text else ""


@dataclass
class _Trace:
    read_file: Callable[[str], str | None]
    commands: list[ShellCommand] = field(default_factory=list)
    scripts: int = 0

    def start(self, command: ShellCommand) -> None:
        script, arguments = self._script_of(command.words)
        self.scripts += script is not None
        if script is None or self.scripts > _MOST_SCRIPTS or len(script) > LONGEST or _parse(script).has_error:
            self.commands.append(replace(command, is_unread=script is not None))
            return
        before = command.words[: next((n for n, w in enumerate(command.words) if w.startswith("-")), 0)]
        given = {found[1]: found[2] for word in before if (found := _ASSIGNMENT.fullmatch(word))}
        _Shell(self, replace(command, env=command.env | given), _parse(script), arguments).visit(_parse(script))

    def _script_of(self, words: list[str]) -> tuple[str | None, list[str]]:
        # A wrapper such as tini or env may come first.
        if (call := shell_call(words)) is None or call.position > 3:
            script = self.read_file(words[0])
            return script if script and re.match(r"#!.*sh\b", script) else None, words[1:]
        if call.is_inline:
            return call.script, call.rest[1:]
        return self.read_file(call.script) if call.script else None, call.rest


class _Shell:
    def __init__(self, trace: _Trace, parent: ShellCommand, root: Node, arguments: list[str]) -> None:
        self.trace, self.parent, self.is_open = trace, parent, parent.env_is_open
        self.source, self.offset = root.text or b"", root.start_byte
        self.exported = set(parent.env)
        self.values = parent.env | {str(n): word for n, word in enumerate(arguments, 1)}
        self.values["@"] = self.values["*"] = " ".join(arguments)
        statements = [child.type for child in root.named_children if child.type != "comment"]
        # A shell replaces itself with its only command.
        self.forwards = statements == ["command"] or bool(re.search(r"\btrap\b.*(TERM|\b15\b)", _text(root)))
        self.exports_all = bool(re.search(r"\bset\s+(-\w*a|-o allexport)", _text(root)))
        self.certain, self.awaited, self.depth = parent.certain, False, 0

    def visit(self, node: Node, *, certain: bool = True, awaited: bool = False) -> None:
        outer = self.certain, self.awaited, self.depth
        self.certain, self.awaited, self.depth = self.certain and certain, self.awaited or awaited, self.depth + 1
        if self.depth > _MOST_DEPTH:
            self.is_open = True
        else:
            self._statement(node)
        self.certain, self.awaited, self.depth = outer

    def _statement(self, node: Node) -> None:
        children = node.named_children
        match node.type:
            case "command":
                self._command(node)
            case "variable_assignment":
                self._assign(node)
            case "declaration_command":
                names = [_text(child.child_by_field_name("name") or child) for child in children]
                self.exported |= set(names) if re.match(r"export|declare -x", _text(node)) else set()
                self.is_open |= any(child.type not in ("variable_assignment", "variable_name") for child in children)
                for child in children:
                    self.visit(child)
            case "unset_command":
                self.values |= {_text(child): "" if self.certain else UNKNOWN for child in children}
                self.exported -= set(map(_text, children))
            case "if_statement":
                self._branch(node)
            case "list":
                self.visit(children[0])
                either = any(child.type == "||" for child in node.children) or children[0].type == "test_command"
                self.visit(children[-1], certain=not either)
            case "while_statement":
                self.visit(children[0], awaited=True)
                self.visit(children[-1], certain=False)
            case "for_statement" | "c_style_for_statement" | "case_statement" | "function_definition":
                self.values[_text(node.child_by_field_name("variable"))] = UNKNOWN
                for child in children:
                    self.visit(child, certain=False)
            case "heredoc_body" | "command_substitution" | "test_command":
                pass
            case _:
                for child in children:
                    self.visit(child)

    def _branch(self, node: Node) -> None:
        """An `if` with its `elif` and `else`. A test of known values decides which part runs."""
        clauses = [node, *(child for child in node.named_children if child.type.endswith("_clause"))]
        certain = True
        for clause in clauses:
            body = [child for child in clause.named_children if not child.type.endswith("_clause")]
            holds = True if clause.type == "else_clause" else self._test(body[0])
            if holds is not False:
                for child in body:
                    self.visit(child, certain=certain and holds is True)
            if holds:
                return
            certain = certain and holds is False

    def _test(self, node: Node) -> bool | None:
        if node.type != "test_command" or [child.type for child in node.named_children] != ["binary_expression"]:
            return None
        left, sign, right = (node.named_children[0].child_by_field_name(part) for part in ("left", "operator", "right"))
        sides = [self._word(side) if side else UNKNOWN for side in (left, right)]
        if _text(sign) not in _EQUALITY or not all(re.fullmatch(r"[\w.-]+", side) for side in sides):
            return None
        return (sides[0] == sides[1]) == _EQUALITY[_text(sign)]

    def _assign(self, node: Node) -> None:
        name, value = _text(node.child_by_field_name("name")), self._value(node)
        if any(child.type == "+=" for child in node.children):
            value = self.values.get(name, UNKNOWN) + value
        self.values[name] = bounded(value) if self.certain else UNKNOWN
        self.exported |= {name} if self.exports_all else set()

    def _value(self, assignment: Node) -> str:
        value = assignment.child_by_field_name("value")
        return self._word(value).replace(_BREAK, " ") if value else ""

    def _command(self, node: Node) -> None:
        env = {name: self.values[name] for name in self.exported if name in self.values}
        words: list[str] = []
        end = node.start_byte
        for child in node.named_children:
            # The parser passes over an escaped space between words, which a shell keeps.
            gap, end = self._between(end, child.start_byte), child.end_byte
            if child.type == "variable_assignment":
                env[_text(child.child_by_field_name("name"))] = self._value(child)
            elif not child.type.endswith("redirect"):
                lead = " " if gap.endswith(b" \\ ") else f" {_BREAK}" if b" \\ " in gap else ""
                words += filter(None, (lead + self._word(child)).split(_BREAK))
        words += [" "] if re.match(rb" +\\ +\n", self._between(end, end + 80)) else []
        replaces = words[:1] == ["exec"]
        if not (words := words[replaces:]):
            return
        if words[0] in ("source", ".", "eval", "read"):
            # Any variable may now hold something else, unless this only activates an environment.
            if not re.search(r"activate|conda|bashrc|profile", " ".join(words)):
                self.is_open, self.values = True, dict.fromkeys(self.values, UNKNOWN)
            return
        gets_signals = self.parent.gets_signals and (replaces or self.forwards)
        self.trace.start(
            ShellCommand(words, env, self.is_open, self.certain, self.awaited, gets_signals, _is_sent_back(node))
        )

    def _between(self, start: int, end: int) -> bytes:
        return self.source[start - self.offset : end - self.offset]

    def _word(self, node: Node, *, quoted: bool = False) -> str:
        written = _text(node)
        match node.type:
            case "word" | "number":
                return re.sub(r"\\(.)", r"\1", written.replace("\\\n", ""))
            case "raw_string":
                return written[1:-1]
            case "string":
                return self._string(node)
            case "command_name" | "concatenation":
                return bounded("".join(self._word(child) for child in node.children))
            case "array":
                return bounded(" " + " ".join(self._word(one) for one in node.named_children if one.type != "comment"))
            case "simple_expansion" | "expansion":
                value = self._expansion(written.strip())
                return value if quoted and "@" not in written else re.sub(r"\s+", _BREAK, value)
            case "arithmetic_expansion":
                return self._arithmetic(written)
            case "command_substitution" if written.strip(" $()`") in ("hostname", "hostname -s"):
                return self.values.get("HOSTNAME", UNKNOWN)
            case "command_substitution" if re.fullmatch(
                r"hostname (-[iIf]|--fqdn|--ip-address)", written.strip(" $()`")
            ):
                return OWN_ADDRESS
        return UNKNOWN

    def _string(self, node: Node) -> str:
        written, parts, at = node.text or b"", [], 1
        for child in node.named_children:
            if child.type != "string_content":
                lead = len(_text(child)) - len(_text(child).lstrip())
                parts += [_unescaped(written[at : child.start_byte - node.start_byte + lead])]
                parts += [self._word(child, quoted=True)]
                at = child.end_byte - node.start_byte
        return bounded("".join([*parts, _unescaped(written[at:-1])]))

    def _expansion(self, written: str) -> str:
        found = _EXPANSION.fullmatch(written.removesuffix("}"))
        if not found:
            return UNKNOWN
        name, _, action, operand = found.groups()
        value = self.values.get(name)
        if action and action[-1] in "-=" and not value:
            # The image may set it, but a script that gives a default hardly counts on that.
            plain = not self.is_open and re.fullmatch(r"[\w./:-]*", operand)
            value = operand if plain else UNKNOWN
            self.values |= {name: value} if action[-1] == "=" else {}
        elif value and action and action[0] in "#%":
            return _trimmed(value, action, operand)
        return UNKNOWN if value is None else value

    def _arithmetic(self, written: str) -> str:
        terms = re.fullmatch(r"\$\(\(\s*\$?\{?(\w+)\}?\s*([-+*])\s*\$?\{?(\w+)\}?\s*\)\)", written.strip())
        if terms is None:
            return UNKNOWN
        left, right = (term if term.isdecimal() else self.values.get(term, "") for term in (terms[1], terms[3]))
        known = all(side.isdecimal() and len(side) < 10 for side in (left, right))
        return str(_ARITHMETIC[terms[2]](int(left), int(right))) if known else UNKNOWN


def _is_sent_back(node: Node) -> bool:
    """Whether `&` follows the command, or the pipe or the redirection that it is part of."""
    while node.parent and node.parent.type in ("redirected_statement", "pipeline", "subshell"):
        node = node.parent
    return node.next_sibling is not None and node.next_sibling.type == "&"


def _unescaped(written: bytes) -> str:
    return re.sub(r'\\([$`"\\])', r"\1", written.decode(errors="replace").replace("\\\n", ""))


def _trimmed(value: str, action: str, pattern: str) -> str:
    """${value#pattern} and its three relatives."""
    if UNKNOWN in value or len(value) > 256 or not re.fullmatch(r"[\w*.-]+", pattern):
        return UNKNOWN
    lengths = range(len(value) + 1)
    for length in reversed(lengths) if len(action) == 2 else lengths:
        cut = length if action[0] == "#" else len(value) - length
        removed, kept = (value[:cut], value[cut:]) if action[0] == "#" else (value[cut:], value[:cut])
        if fnmatchcase(removed, pattern):
            return kept
    return value
