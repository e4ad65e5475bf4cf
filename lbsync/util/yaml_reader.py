"""The one YAML loader. It builds from the parser's events, since PyYAML's limit neither depth nor aliases."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import yaml
from yaml import (
    AliasEvent,
    DocumentEndEvent,
    MappingEndEvent,
    MappingStartEvent,
    ScalarEvent,
    SequenceEndEvent,
    SequenceStartEvent,
)

from lbsync.util.malformed import Malformed

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 10_000_000
_CHARACTERS_PER_VALUE = 10
_NO_KEY = object()
_MERGE = object()
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_BOOLEAN_OR_NUMBER = re.compile(r"[a-zA-Z]{2,5}|[-+]?[0-9][0-9a-fA-Fx_.]{0,30}")
_PROGRESS_EVERY = 1 << 20

Progress = Callable[[float], None]


def yaml_documents(
    text: str, progress: Progress = lambda share: None, *, typed: bool = False
) -> Iterator[Any]:
    """Raises Malformed. Scalars stay text, so that `no` and `1.10` are never mangled.

    `typed` reads as kubectl reads a kubeconfig: with booleans and numbers, and the later of two keys wins.
    """
    try:
        yield from _build(text, progress, typed)
    except yaml.reader.ReaderError:
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, found.start() if found else 0)
        raise Malformed.at(text, line, line, "not text", "it holds control characters") from None


def boolean_or_number(text: str) -> Any:
    """What YAML makes of this text without quotes, if it is one of those. Anything else stays text."""
    if text in ("y", "Y", "n", "N"):  # booleans in kubectl, but not in PyYAML
        return text in "yY"
    with suppress(ValueError):
        if _BOOLEAN_OR_NUMBER.fullmatch(text) and isinstance(value := yaml.safe_load(text), int | float):
            return value
    return text


def _build(text: str, progress: Progress, typed: bool) -> Iterator[Any]:
    """One loop over local variables, since a large dump has millions of events."""
    anchors = _Anchors()
    outer: list[tuple[Any, Any, str | None]] = []
    parent: Any = None  # the mapping or sequence that is being filled
    key: Any = _NO_KEY
    event: Any = None
    document: Any = None
    progress_due = _PROGRESS_EVERY
    try:
        for event in iter(getattr(yaml, "CSafeLoader", yaml.SafeLoader)(text).get_event, None):
            kind = type(event)
            if kind is ScalarEvent:
                value = event.value
                if event.implicit[0] and (key is not _NO_KEY or type(parent) is not dict):
                    value = None if value in _NULLS else boolean_or_number(value) if typed else value
                if event.anchor:
                    anchors.define(event.anchor, value)
            elif kind is MappingStartEvent or kind is SequenceStartEvent:
                if len(outer) >= MAX_DEPTH:
                    raise Malformed(f"nested deeper than the limit of {MAX_DEPTH} levels")
                outer.append((parent, key, event.anchor))
                parent, key = {} if kind is MappingStartEvent else [], _NO_KEY
                continue
            elif kind is MappingEndEvent or kind is SequenceEndEvent:
                value = _merged(parent) if kind is MappingEndEvent and _MERGE in parent else parent
                parent, key, anchor = outer.pop()
                if anchor:
                    anchors.define(anchor, value)
                if len(outer) < 3 and event.start_mark.index > progress_due:
                    progress(event.start_mark.index / len(text))
                    progress_due += _PROGRESS_EVERY
            elif kind is AliasEvent:
                value = anchors.expand(event.anchor)
            else:
                if kind is DocumentEndEvent:  # not sooner: the parser may yet find fault with a scalar
                    yield document
                continue

            if key is not _NO_KEY:
                parent[key], key = value, _NO_KEY
            elif type(parent) is list:
                parent.append(value)
            elif parent is None:
                document = value
            elif type(value) is not str:
                raise Malformed("a key must be text; is this a template that was never rendered?")
            else:
                key = value
                if kind is ScalarEvent and event.implicit[0]:
                    if key == "<<":
                        key = _MERGE
                    elif not key.isprintable():  # indented with no-break spaces, it would land one level up
                        raise Malformed("a key has an invisible character")
                if key in parent and not typed:
                    _check_is_appended(parent, key, len(outer))
                    yield _merged(parent)
                    parent = {}
    except Malformed as error:
        line = event.start_mark.line
        raise Malformed.at(text, line, line, "not valid YAML", str(error)) from None
    except yaml.MarkedYAMLError as error:
        raise Malformed.at(
            text, *_lines_at_fault(error, event), "not valid YAML", str(error.problem)
        ) from None


def _lines_at_fault(error: yaml.MarkedYAMLError, last_event: Any) -> tuple[int, int]:
    """The parser notices a missing quote, bracket or space only on a later line. This adds where it began."""
    noticed = error.problem_mark.line if error.problem_mark else 0
    if error.context_mark and "block" not in (error.context or ""):
        return error.context_mark.line, noticed
    if type(last_event) is ScalarEvent and last_event.end_mark and last_event.end_mark.line == noticed:
        return last_event.start_mark.line if last_event.start_mark else noticed, noticed
    return noticed, noticed


def _check_is_appended(mapping: dict[Any, Any], repeated: Any, depth: int) -> None:
    """`kubectl get -o yaml >> FILE` appends a document with no `---` before it."""
    if repeated is _MERGE:
        raise Malformed("the key << appears twice; merge several mappings with <<: [*one, *other]")
    if depth > 1 or repeated != "apiVersion" or next(iter(mapping)) != repeated:
        raise Malformed(f"the key {str(repeated)[:80]!r} appears twice; is a --- missing between documents?")


def _merged(mapping: dict[Any, Any]) -> dict[Any, Any]:
    """As in kubectl, `<<` overrides the keys above it, and yields to those below."""
    result: dict[Any, Any] = {}
    for key, value in mapping.items():
        if key is not _MERGE:
            result[key] = value
            continue
        for source in reversed(value) if isinstance(value, list) else [value]:
            if not isinstance(source, dict):
                raise Malformed("<< must name a mapping")
            result |= source
    return result


class _Anchors:
    """Counts what aliases would cost if they were written out."""

    def __init__(self) -> None:
        self._by_name: dict[str, Any] = {}
        self._sizes: dict[int, tuple[int, Any]] = {}  # the value is kept so that its id stays its own
        self._aliased = 0

    def define(self, name: str, value: Any) -> None:
        self._by_name[name] = value
        self._sizes[id(value)] = self._size(value), value

    def expand(self, name: str) -> Any:
        if name not in self._by_name:
            raise Malformed(f"alias *{name[:80]} names no finished anchor")
        value = self._by_name[name]
        self._aliased += self._size(value)
        if self._aliased > MAX_ALIASED_VALUES:
            raise Malformed(f"aliases expand to more than the limit of {MAX_ALIASED_VALUES:,} values")
        return value

    def _size(self, value: Any) -> int:
        if known := self._sizes.get(id(value)):
            return known[0]
        if isinstance(value, dict):
            return 1 + sum(map(self._size, value)) + sum(map(self._size, value.values()))
        if isinstance(value, list):
            return 1 + sum(map(self._size, value))
        return 1 + len(str(value)) // _CHARACTERS_PER_VALUE
