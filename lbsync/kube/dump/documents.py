"""Splitting saved output into documents, and reading a document's parts.

JSON stays undecoded until a shape asks for it, since most of a large dump is never needed.
"""

import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, inspect

from lbsync.util.malformed import Malformed
from lbsync.util.yaml_reader import Progress, boolean_or_number, yaml_documents

T = TypeVar("T")
# `kubectl cluster-info dump` prints container logs between its lists.
_LOGS = re.compile(r"\n==== START logs for .*?(?:==== END logs for [^\n]*|\Z)", re.DOTALL)
_JSON_START = re.compile(r"\s*+[{\[]")
_JSON_DOCUMENTS = msgspec.json.Decoder(Raw)
_JSON_LEVEL = msgspec.json.Decoder(dict[str, Raw] | list[Raw] | str | float | bool | None)
_type_of: Callable[[Any], inspect.Type] = cache(inspect.type_info)


def documents(text: str, progress: Progress) -> Iterable[Any]:
    """Raises Malformed."""
    text = _LOGS.sub(lambda logs: "\n" * logs[0].count("\n"), text)
    if not _JSON_START.match(text):
        return yaml_documents(text, progress)
    try:
        return _JSON_DOCUMENTS.decode_lines(text)
    except msgspec.DecodeError as error:
        cause, _, offset = str(error).removeprefix("JSON is malformed: ").partition(" (byte ")
        if not offset:
            raise Malformed("not valid JSON: it ends too early; is the file cut short?") from None
        line = text.encode().count(b"\n", 0, int(offset.rstrip(")")))
        try:  # like kubectl, take YAML's flow style, which allows comments and a trailing comma
            return list(yaml_documents(text, progress))
        except Malformed:
            raise Malformed.at(text, line, line, "not valid JSON", cause) from None


def opened(part: Any) -> Any:
    """A mapping or list of further parts, or a scalar."""
    return _JSON_LEVEL.decode(part) if isinstance(part, Raw) else part


def shaped(part: Any, shape: type[T]) -> T:
    """Raises msgspec.ValidationError."""
    if isinstance(part, Raw):
        return msgspec.json.decode(part, type=shape, strict=False)
    return msgspec.convert(_typed(part, _type_of(shape)), shape, strict=False)


def _typed(value: Any, wanted: inspect.Type) -> Any:
    """YAML's scalars are text until a shape asks for a boolean or a number."""
    match wanted, value:
        case inspect.UnionType(), _:
            for option in wanted.types:
                value = _typed(value, option)
        case inspect.StructType(), dict():
            fields = {field.encode_name: field.type for field in wanted.fields}
            return {key: _typed(each, fields[key]) for key, each in value.items() if key in fields}
        case inspect.ListType(), list():
            return [_typed(each, wanted.item_type) for each in value]
        case inspect.BoolType() | inspect.IntType(), str():
            return boolean_or_number(value)
    return value
