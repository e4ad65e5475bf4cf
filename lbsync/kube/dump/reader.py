"""Reading Kubernetes objects from files."""

import os
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from lbsync.kube.dump.documents import documents, opened, shaped
from lbsync.kube.dump.names import check_names
from lbsync.kube.resources.base import Resource
from lbsync.util.errors import InputError
from lbsync.util.files import read_bytes, to_text
from lbsync.util.malformed import Malformed
from lbsync.util.phrases import printable

_CLUSTER_WIDE = ("Node", "Namespace")
_SUFFIXES = (".json", ".yaml", ".yml")


class Dump:
    """Objects of the wanted kinds. Of two with one name, the later wins."""

    def __init__(
        self,
        needed: Sequence[Resource[Any]],
        optional: Sequence[Resource[Any]],
        progress: Callable[[str], None],
    ) -> None:
        self.cluster_uid = ""
        self.unread: dict[str, str] = {}
        """Why one of an optional kind could not be read, by the kind's plural."""
        self.found: dict[Resource[Any], dict[str, Any]] = {each: {} for each in (*needed, *optional)}
        """Each object by its key."""
        self._needed = needed
        self._wanted: dict[str, list[Resource[Any]]] = {}
        for resource in self.found:
            self._wanted.setdefault(resource.kind, []).append(resource)
        self._progress = progress

    def read(self, name: str) -> None:
        """A file, a folder with its subfolders, or `-`. To skip a broken file would give a partial answer."""
        in_folder = name != "-" and os.path.isdir(name)
        advice = ". Move it out of the folder, or name the files to read" if in_folder else ""
        try:
            files = list(_files_under(Path(name))) if in_folder else [name]
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
        for file in files:
            shown = "standard input" if file == "-" else printable(file)
            try:
                self._read_file(file, shown, in_folder)
            except (Malformed, msgspec.DecodeError) as error:
                raise InputError(f"{shown}: {printable(str(error))}{advice}") from None
            except RecursionError:
                raise InputError(f"{shown}: nested deeper than the limit{advice}") from None
            except MemoryError:
                self.found.clear()
                raise InputError(f"{shown}: there is not enough memory to read it") from None

    def _read_file(self, file: str, shown: str, in_folder: bool) -> None:
        self._progress(f"Reading {shown}")
        text = to_text(read_bytes(file))
        for document in documents(text, lambda share: self._progress(f"Reading {shown}: {share:.0%}")):
            if isinstance(document, str) and not in_folder:
                raise Malformed(
                    "this is plain text, not Kubernetes objects; save them with -o yaml or -o json"
                )
            self._take_document(document)

    def _take_document(self, document: Any) -> None:
        fields = opened(document)
        if isinstance(fields, list):
            for entry in fields:
                self._take_document(entry)
        elif isinstance(fields, dict):
            version, kind = opened(fields.get("apiVersion")), _text(fields, "kind")
            if version and not kind and fields.keys() & {"items", "metadata"}:
                raise Malformed("a document has an apiVersion but no kind; is the file cut short?")
            if isinstance(items := opened(fields.get("items")), list):
                self._take_items(items, version, kind.removesuffix("List"))
            else:
                self._take(document, version, kind)

    def _take_items(self, items: list[Any], version: Any, implied_kind: str) -> None:
        """The items of a NodeList, unlike those of a List, have no kind of their own."""
        if implied_kind not in ("", "Namespace", *self._wanted):
            return
        for number, item in enumerate(items, 1):
            if not isinstance(fields := opened(item), dict):
                raise Malformed(f"item {number} of the list is not an object")
            if _text(fields, "kind"):
                self._take_document(item)
            elif implied_kind:
                self._take(item, version, implied_kind)
            else:
                raise Malformed(f"item {number} of the list has no kind")

    def _take(self, item: Any, version: Any, kind: str) -> None:
        if kind == "Namespace" and _metadata(item, "name") == "kube-system":
            self.cluster_uid = _metadata(item, "uid")
        if kind not in self._wanted:
            self._refuse_a_misspelling(version, kind[:80])
        for resource in self._wanted.get(kind, ()):
            try:
                if _is_in_group(version, resource):
                    key, record = _record(item, resource)
                    self.found[resource][key] = record
            except Malformed as error:
                if resource in self._needed:
                    raise
                self.unread.setdefault(resource.plural, printable(str(error)))

    def _refuse_a_misspelling(self, version: Any, kind: str) -> None:
        """As an unknown kind, `node` would be ignored, and the answer would silently lack that node."""
        letters = unicodedata.normalize("NFKC", kind).strip(" .,;").lower()
        for resource in self._needed:
            if letters in (resource.kind.lower(), resource.plural) and _is_in_group(version, resource):
                raise Malformed(f"there is no kind {kind!r}; did you mean {resource.kind}?")


def _files_under(folder: Path) -> Iterator[str]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _files_under(path)
        elif path.suffix.lower() in _SUFFIXES and path.is_file():
            yield str(path)


def _record(item: Any, resource: Resource[Any]) -> tuple[str, Any]:
    try:
        wire = shaped(item, resource.shape)
        record = resource.slim(wire)
    except (msgspec.ValidationError, ValueError, KeyError, OverflowError) as error:
        name = _metadata(item, "name")[:253] or "with no name"
        raise Malformed(f"{resource.kind} {name}: {str(error)[:300]}") from None
    check_names(resource.kind, wire.metadata, record)
    return wire.metadata.name if resource.kind in _CLUSTER_WIDE else wire.metadata.key, record


def _metadata(item: Any, field: str) -> str:
    return _text(opened(opened(item).get("metadata")), field)


def _text(fields: Any, name: str) -> str:
    value = opened(fields.get(name)) if isinstance(fields, dict) else None
    return value if isinstance(value, str) else ""


def _is_in_group(api_version: Any, resource: Resource[Any]) -> bool:
    """Other API groups have a `Service` or a `Node` too, such as Knative's and Longhorn's."""
    if not isinstance(api_version, str | None):
        raise Malformed(f"the apiVersion of one {resource.kind} is not text")
    group = (api_version or "").rpartition("/")[0]
    if group == "extensions":  # where workloads were before Kubernetes 1.16
        group = "apps"
    return not group or f"/{group}/" in resource.group_path
