"""File handling that several adapters need."""

import os
from pathlib import Path

from lbsync.provider import ConfigError


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """A reader sees the old content or the new, never a part; if `durable`, after a power cut too."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with draft.open("wb") as file:
            if path.exists():
                os.fchmod(file.fileno(), path.stat().st_mode)
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_token(cloud: str, path: str | Path, what: str = "the token-file") -> str:
    """Call it for each use, so that a rotated Secret needs no restart. The caller checks the text."""
    try:
        return Path(path).read_text("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise ConfigError(f"{cloud}: cannot read {what}: {error.strerror}") from None
