"""The file that HAProxy loads. Its comments hold the records, so both change in one atomic write."""

import asyncio
import fcntl
import io
import os
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lbsync.provider import Busy, ConfigError, ProviderError
from lbsync_providers._kit.files import write_atomically
from lbsync_providers.haproxy import health_state, limits
from lbsync_providers.haproxy.records import Record, check_stored, key_of
from lbsync_providers.haproxy.sections import least_bytes, render

FORMAT_VERSION = 1
_VERSION_LINE = re.compile(rb"^# lbsync-format: ([!-~]{1,20})", re.MULTILINE)
_RECORD_PREFIX = b"# lbsync-record: "
_LOCK_PATIENCE = 15


class Contents(Struct, frozen=True):
    records: Mapping[str, Record]
    edited: bool = False
    """The text is not what the records give: someone changed or emptied it."""
    unsaved: Mapping[str, str] = {}
    """Why the text lacks the latest members of a load balancer, by key. `records` has them."""


class _Section(Struct, frozen=True):
    record: Record
    text: bytes
    restart_state: str


class ConfigFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.state_path = path.with_name(f"{path.name}.state")
        self.last_records: Mapping[str, Record] = {}
        """The file's records, and any that an edit has lost since this process saw them."""
        self._cached = b"", Contents({}, edited=True)
        self._rendered: dict[str, _Section] = {}

    def read(self) -> Contents:
        """Reads the file every time, since another lbsync may write it too."""
        with _explained("read", self.path):
            size = self.path.stat().st_size if self.path.exists() else None
            if size and size > limits.MOST_FILE_BYTES:
                raise ConfigError(self._too_large("is"))
            text = b"" if size is None else self.path.read_bytes()
        if text != self._cached[0]:
            self._remember(text, self.parse(text))
        return self._cached[1]

    async def write(self, records: Mapping[str, Record], *, reload_state: str | None = None) -> None:
        """Also writes the servers' health: for a reload that follows at once, or else for a restart."""
        self.read()
        text = self._render(records)
        if len(text) > limits.MOST_FILE_BYTES:
            raise ProviderError(self._too_large("would be"))
        restart_state = "".join(section.restart_state for section in self._rendered.values())
        state = health_state.HEADER + (restart_state if reload_state is None else reload_state)
        for path, content in ((self.state_path, state.encode()), (self.path, text)):
            with _explained("write", path):
                await asyncio.to_thread(_write_if_changed, path, content)
        self._remember(text, Contents(dict(records)))

    async def write_members(self, records: Mapping[str, Record], keys: Iterable[str]) -> None:
        """If that fails, the records stay in memory for the next write, so that membership goes on."""
        contents = self.read()
        try:
            if contents.edited:  # a write would hide that HAProxy may be running the edit
                raise ProviderError(f"haproxy: {self.path} was edited, and lbsync cannot reload to undo that")
            await self.write(records)
        except ProviderError as error:
            why = f"{error}. The backends did change, but HAProxy would lose that if it were restarted"
            unsaved = {**contents.unsaved, **dict.fromkeys(keys, why)}
            self._remember(self._cached[0], replace(contents, records=dict(records), unsaved=unsaved))

    def size(self, records: Mapping[str, Record]) -> int:
        return sum(len(self._section(key, record).text) for key, record in records.items())

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Keeps other lbsync processes from writing. On the folder, because each write replaces the file."""
        with _explained("open", self.path.parent):
            folder = os.open(self.path.parent, os.O_RDONLY)
        try:
            for _ in range(_LOCK_PATIENCE * 50):
                try:
                    fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    await asyncio.sleep(0.02)
            else:
                raise Busy(f"haproxy: another process holds the lock on {self.path.parent}")
            yield
        finally:
            os.close(folder)

    def _remember(self, text: bytes, contents: Contents) -> None:
        self._cached = text, contents
        self.last_records = {**self.last_records, **contents.records} if contents.edited else contents.records

    def parse(self, text: bytes) -> Contents:
        version = _VERSION_LINE.search(text)
        if version is None:
            if any(line.strip()[:1] not in (b"", b"#") for line in io.BytesIO(text)):
                raise ConfigError(
                    f"haproxy: lbsync did not write {self.path} and will not overwrite it; "
                    "set the option config to an empty file that HAProxy loads with a second -f"
                )
            return Contents({}, edited=True)
        if (found := version[1].decode()) != str(FORMAT_VERSION):
            raise ConfigError(
                f"haproxy: {self.path} has format {found}, and this release reads {FORMAT_VERSION}; "
                "run the lbsync release that wrote it"
            )
        records = {}
        for number, line in enumerate(io.BytesIO(text), 1):
            if line.startswith(_RECORD_PREFIX):
                try:
                    record = msgspec.json.decode(line.removeprefix(_RECORD_PREFIX), type=Record)
                    check_stored(record)
                except (ValueError, RecursionError) as error:
                    raise ConfigError(
                        f"haproxy: {self.path} line {number} is damaged ({error}); "
                        "delete that line, and lbsync rebuilds it"
                    ) from None
                records[key_of(record.owner)] = record
        if sum(map(least_bytes, records.values())) > limits.MOST_FILE_BYTES:
            raise ConfigError(self._too_large("has records that would make it"))
        return Contents(records, edited=text != self._render(records))

    def _too_large(self, verb: str) -> str:
        return (
            f"haproxy: {self.path} {verb} larger than the limit of {limits.MOST_FILE_BYTES // limits.MIB} MiB"
        )

    def _render(self, records: Mapping[str, Record]) -> bytes:
        self._rendered = {key: self._section(key, record) for key, record in records.items()}
        header = (
            f"# lbsync-format: {FORMAT_VERSION}\n"
            "# Written by lbsync, which undoes any edit.\n"
            "global\n"
            f"    server-state-file '{self.state_path}'\n"
            # After a restart no server gets traffic until its first check, so that must come at once.
            "    max-spread-checks 10ms\n"
        )
        return b"\n".join([os.fsencode(header), *(section.text for section in self._rendered.values())])

    def _section(self, key: str, record: Record) -> _Section:
        if key not in self._rendered or self._rendered[key].record is not record:
            text = _RECORD_PREFIX + msgspec.json.encode(record) + b"\n" + render(record).encode()
            self._rendered[key] = _Section(record, text, health_state.for_restart(record))
        return self._rendered[key]


def _write_if_changed(path: Path, content: bytes) -> None:
    if not path.exists() or path.stat().st_size != len(content) or path.read_bytes() != content:
        write_atomically(path, content)


@contextmanager
def _explained(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = (
            "; lbsync needs to read and write in its folder" if isinstance(error, PermissionError) else ""
        )
        raise ProviderError(f"haproxy: cannot {action} {path}: {error.strerror}{advice}") from None
