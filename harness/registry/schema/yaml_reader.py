"""YAML 1.2 as a tree that keeps each line number and each scalar's text as it was typed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from harness import limits
from harness.model.plan import ATTEMPT_VARIABLES, AttemptVariable, FromEnv
from harness.notebook_file import merge_marker_line
from harness.registry.mistakes import Mistakes

VARIABLE_NAME = re.compile(r"[^\s=$\x00]+")
_STANDARD_TAG = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|bool|null|seq|map)")
_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
_INTEGER = re.compile(r"[-+]?[0-9]{1,1000}")
_OCTAL_OR_HEX = re.compile(r"0o[0-7]{1,1000}|0x[0-9a-fA-F]{1,1000}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")


@dataclass(slots=True)
class YamlNode:
    line: int
    size: int = field(default=1, kw_only=True)  # in nodes, with aliases expanded
    depth: int = field(default=1, kw_only=True)


@dataclass(slots=True)
class Scalar(YamlNode):
    text: str
    plain: bool = True  # unquoted, so it may be a number, a boolean or null


@dataclass(slots=True)
class Items(YamlNode):
    items: list[YamlNode] = field(default_factory=list)


@dataclass(slots=True)
class Pairs(YamlNode):
    values: dict[str, YamlNode] = field(default_factory=dict)
    key_lines: dict[str, int] = field(default_factory=dict)


class BadValue(ValueError):
    """The message gives the cause and the next step."""

    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


def is_null(node: YamlNode) -> bool:
    return isinstance(node, Scalar) and node.plain and node.text in _NULLS


def read_yaml(text: str, mistakes: Mistakes) -> YamlNode | None:
    """Return None, having added a mistake, if there is no tree to go on with."""
    try:
        return _read(text, mistakes)
    except BadValue as error:
        failure = error
    if line := merge_marker_line(text):
        mistakes.add(line, "There are merge conflict markers here. Resolve the conflict")
        return None
    lines = text.split("\n")
    if "\t" not in lines[min(failure.line, len(lines)) - 1]:
        mistakes.add(failure.line, str(failure))
        return None
    for number, content in enumerate(lines, 1):
        if number == failure.line or re.match(r" *\t\s*\S", content):
            mistakes.add(number, "This line has a tab, which YAML does not allow here. Use spaces")
    for width in (4, 2, 8):  # go on, to find the other mistakes too
        try:
            _read(text.expandtabs(width), Mistakes())
        except BadValue:
            continue
        return _read(text.expandtabs(width), mistakes)
    return None


def to_value(node: YamlNode) -> Any:
    """Return Python data by YAML 1.2's core schema. Keys are text, as papermill injects them."""
    if isinstance(node, Items):
        return [to_value(item) for item in node.items]
    if isinstance(node, Pairs):
        if "from_env" not in node.values:
            return {key: to_value(value) for key, value in node.values.items()}
        name = node.values["from_env"]
        if len(node.values) > 1 or not isinstance(name, Scalar) or not VARIABLE_NAME.fullmatch(name.text):
            raise BadValue("from_env takes a variable's name and nothing else: {from_env: TOKEN}", node.line)
        return from_env(name.text)
    assert isinstance(node, Scalar)
    return _resolved(node.text) if node.plain else node.text


def from_env(variable: str) -> FromEnv | AttemptVariable:
    return AttemptVariable(variable) if variable in ATTEMPT_VARIABLES else FromEnv(variable)


def parse_value(text: str) -> Any:
    """Return the value of a -p flag; raise ValueError with advice if it is not YAML."""
    mistakes = Mistakes()
    node = read_yaml(text, mistakes)
    if node is None or mistakes:
        raise ValueError(
            f"{text!r} is not a YAML value. To pass it as text, quote it for YAML too, as in \"'*.csv'\""
        )
    if isinstance(node, Scalar) and node.plain and (not node.text or node.text != text.strip()):
        return text  # YAML would drop some of it, such as "#fff" for a comment
    return to_value(node)


def _resolved(text: str) -> Any:
    if text in _NULLS:
        return None
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _OCTAL_OR_HEX.fullmatch(text):
        return int(text, 0)
    if _FLOAT.fullmatch(text):
        return float(text)
    return float(text.replace(".", "")) if _NOT_FINITE.fullmatch(text) else text


def _read(text: str, mistakes: Mistakes) -> YamlNode:
    try:
        return _TreeBuilder(YAML(typ="safe", pure=True).parse(text), mistakes).document()
    except BadValue:
        raise
    except MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise BadValue(
            f"There is a control character here (U+{error.character:04X}). Remove it", line
        ) from None
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:  # bad escapes and directives
        raise BadValue(f"This is not valid YAML: {error}", 1) from None


def _syntax_error(error: MarkedYAMLError, text: str) -> BadValue:
    mark, context = error.problem_mark or error.context_mark, error.context or ""
    if "quoted scalar" in context or "simple key" in context:
        mark = error.context_mark  # where it was opened, not where the parser gave up
    lines = text.rstrip("\n").split("\n")
    line = min(mark.line + 1, len(lines))
    if spaced := re.search(r"(?m)(^ *-?|:)\xa0", text):
        line, advice = text.count("\n", 0, spaced.start()) + 1, "Replace the no-break spaces with plain ones"
    elif "alias" in context or "tag" in context:
        advice = "Quote a value that starts with * or !"
    elif "double-quoted" in context:
        advice = "Use single quotes around text with backslashes"
    elif "flow" in context and error.context_mark:
        advice = f"Check the brackets and commas from line {min(error.context_mark.line + 1, line)} on"
    else:
        advice = 'Check the indentation, and quote a value that has ": " or starts with a symbol'
    return BadValue(f"This is not valid YAML: {error.problem}. {advice}", line)


class _TreeBuilder:
    """Works from the parser's events: a loader would stop at the first duplicate key, and has no limits."""

    def __init__(self, stream: Iterator[Any], mistakes: Mistakes) -> None:
        self._stream = stream
        self._mistakes = mistakes
        self._anchors: dict[str, YamlNode] = {}

    def document(self) -> YamlNode:
        root: YamlNode = Scalar(1, "")
        for event in self._stream:
            if isinstance(event, events.NodeEvent):
                node = self._node(event, 1)
                if is_null(root):
                    root = node
                elif not is_null(node):
                    raise BadValue("A second YAML document starts here. Remove the --- above", node.line)
        return root

    def _node(self, event: Any, level: int) -> YamlNode:
        line = event.start_mark.line + 1
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise BadValue(
                    f"*{event.anchor} refers to no earlier anchor. If it is a glob or text, quote it", line
                )
            return self._anchors[event.anchor]
        if event.tag and not _STANDARD_TAG.fullmatch(event.tag):
            self._mistakes.add(line, f"The YAML tag {event.tag} is not supported. If it is text, quote it")
        node: YamlNode
        if isinstance(event, events.ScalarEvent):
            node = _scalar(event, line)
        else:
            children = list(self._children(line, level))
            is_list = isinstance(event, events.SequenceStartEvent)
            node = Items(line, children) if is_list else self._pairs(line, children)
            node.size += sum(child.size for child in children)
            node.depth += max((child.depth for child in children), default=0)
            _check_limits(node.size, node.depth, line)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _children(self, line: int, level: int) -> Iterator[YamlNode]:
        _check_limits(1, level, line)
        while not isinstance(event := next(self._stream), events.CollectionEndEvent):
            yield self._node(event, level + 1)

    def _pairs(self, line: int, children: list[YamlNode]) -> Pairs:
        pairs, merged = Pairs(line), []
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key, Scalar):
                self._mistakes.add(
                    key.line, 'A key must be text. If this is a template, quote it: "{{ name }}"'
                )
            elif key.plain and key.text == "<<":
                merged += value.items if isinstance(value, Items) else [value]
            elif key.text in pairs.values:
                first = pairs.key_lines[key.text]
                self._mistakes.add(key.line, f'Duplicate key "{key.text}", first on line {first}. Keep one')
            else:
                if isinstance(value, Scalar) and not value.text:
                    value.line = key.line  # the parser puts an empty value at the next token
                pairs.values[key.text], pairs.key_lines[key.text] = value, key.line
        for source in merged:
            if isinstance(source, Pairs):
                pairs.values = source.values | pairs.values
                pairs.key_lines = source.key_lines | pairs.key_lines
            else:
                self._mistakes.add(source.line, "<< merges mappings only. Point it at one, as in <<: *common")
        return pairs


def _scalar(event: Any, line: int) -> Scalar:
    text = event.value
    if not text.isascii():  # JSON escapes an emoji as two surrogates
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if event.tag:
        return Scalar(line, text, plain=not event.tag.endswith(("!", "str")))
    return Scalar(line, text, plain=not event.style)


def _check_limits(size: int, depth: int, line: int) -> None:
    if size > limits.REGISTRY_NODES:
        raise BadValue(
            f"With its aliases expanded, this has more than {limits.REGISTRY_NODES:,} values, the limit. "
            "Use defaults or globs instead",
            line,
        )
    if depth > limits.REGISTRY_DEPTH:
        raise BadValue(f"This is nested more than {limits.REGISTRY_DEPTH} deep, the limit. Flatten it", line)
