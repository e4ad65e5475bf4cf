"""Results on stdout, as tables or JSON, and progress on stderr."""

import os
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from itertools import zip_longest
from typing import TypeVar

import click
import msgspec

from lbsync.util.phrases import gathered, join_first, printable

T = TypeVar("T")
_QUIET_FOR, _LINE_EVERY = 1.0, 5.0
_WIDEST = 120
_NARROWEST_PROSE = 40
_FOLD_ABOVE = 12
_GAP = "   "
_COLOURS = {
    **dict.fromkeys(("yes", "none", "add", "healthy", "Synced"), "green"),
    **dict.fromkeys(("no", "outage", "error", "remove", "unhealthy", "unsynced", "failing"), "red"),
    **dict.fromkeys(("degraded", "blocked", "warning", "held", "hold", "handover", "draining"), "yellow"),
}


def print_json(result: object) -> None:
    encoded = msgspec.json.encode(result)
    sys.stdout.buffer.write(msgspec.json.format(encoded) if sys.stdout.isatty() else encoded)
    sys.stdout.buffer.write(b"\n")


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Wraps cells between words, and never cuts a name. Columns that cannot fit go below their row."""
    table = [[printable(cell) for cell in row] for row in (header, *rows)]
    room = screen_width()
    widths = _column_widths(table, room)
    head, *body = ("\n".join(_row_lines(row, widths, room)) for row in table)
    click.echo("\n".join([click.style(head, bold=True), *body]), color=_in_colour())


def print_text(text: str, indent: str = "") -> None:
    """One wrapped paragraph."""
    click.echo("\n".join(_wrap(printable(text), screen_width(), indent)))


def print_advice(text: str, indent: str = "") -> None:
    """A command that ends it gets its own lines, which a shell takes as one."""
    prose, colon, command = text.partition(": kubectl ")
    print_text(prose + colon[:1], indent)
    if command:
        start, flag, patch = command.partition(" -p '")
        click.echo(f"{indent}  kubectl {printable(start)}" + (" \\" if patch else ""))
        if patch:  # JSON may be broken at any space
            print_text(flag.lstrip() + patch, f"{indent}    ")


def is_long(rows: Sized) -> bool:
    return len(rows) > _FOLD_ABOVE


def fold(rows: Sequence[T], is_ordinary: Callable[[T], bool], *, show_all: bool) -> tuple[list[T], list[T]]:
    """The rows to show, and the ordinary ones to count instead. A short table is left whole and in order."""
    if not is_long(rows):
        return list(rows), []
    exceptions: list[T] = []
    ordinary: list[T] = []
    for row in rows:
        (ordinary if is_ordinary(row) else exceptions).append(row)
    return (exceptions + ordinary, []) if show_all or len(ordinary) < 2 else (exceptions, ordinary)


def print_folded(summary: str) -> None:
    """Stands for the rows that `fold` left out. `summary` is a sentence without its full stop."""
    print_text(f"{summary}; --all lists them.")


def print_warnings(by_service: Mapping[str, Sequence[str]], *, show_all: bool) -> None:
    """On stderr. Where there are many, one that several Services share is said once."""
    pairs = [(key, warning) for key, warnings in by_service.items() for warning in warnings]
    if is_long(pairs) and not show_all:
        alike = gathered((warning, key) for key, warning in pairs)
        pairs = [(join_first(keys, 3), warning) for warning, keys in alike.items()]
    for keys, warning in pairs:
        note(f"Warning: {keys}: {warning}")


def print_notes(sentences: Iterable[str]) -> None:
    for sentence in sentences:
        note(f"Note: {sentence}")


def screen_width() -> int:
    """On a terminal, COLUMNS or its width, up to what is easy to read. A pipe is never narrower than that."""
    text = os.environ.get("COLUMNS", "")
    columns = int(text) if text.isdecimal() else 0
    if not sys.stdout.isatty():
        return max(columns, _WIDEST)  # many programs leave COLUMNS=80 behind for their children
    return columns or min(os.get_terminal_size(sys.stdout.fileno()).columns or _WIDEST, _WIDEST)


def paint(word: str) -> str:
    return click.style(word, fg=_COLOURS[word]) if word in _COLOURS and _in_colour() else word


def note(message: str) -> None:
    """One message on stderr. Only a terminal gets it wrapped, so that a log keeps it on one line."""
    text = printable(message)
    click.echo("\n".join(_wrap(text, screen_width())) if sys.stderr.isatty() else text, err=True)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Shows nothing for quick work. Then one line on a terminal, or else a line every few seconds."""
    terminal = sys.stderr.isatty()
    due = time.monotonic() + (_QUIET_FOR if terminal else _LINE_EVERY)
    shown = False

    def show(message: str) -> None:
        nonlocal due, shown
        if time.monotonic() >= due:
            click.echo(f"\r\x1b[K{message}" if terminal else message, err=True, nl=not terminal)
            due, shown = time.monotonic() + (0.1 if terminal else _LINE_EVERY), True

    try:
        yield show
    finally:
        if shown and terminal:
            click.echo("\r\x1b[K", err=True, nl=False)


def _column_widths(table: Sequence[Sequence[str]], room: int) -> list[int]:
    """For as many of the leading columns as fit side by side."""
    columns = [set(column) for column in zip(*table, strict=True)]
    widths = [max(map(len, column)) for column in columns]
    least = [
        max([min(width, _NARROWEST_PROSE), *(len(word) for cell in column for word in cell.split())])
        for width, column in zip(widths, columns, strict=True)
    ]
    while len(least) > 1 and sum(least) + len(_GAP) * (len(least) - 1) > room:
        del least[-1], widths[-1]
    widths = [min(width, max(room, floor)) for width, floor in zip(widths, least, strict=True)]
    for _ in range(sum(widths) + len(_GAP) * (len(widths) - 1) - room):
        if shrinkable := [n for n, width in enumerate(widths) if width > least[n]]:
            widths[max(shrinkable, key=widths.__getitem__)] -= 1
    return widths


def _row_lines(row: Sequence[str], widths: Sequence[int], room: int) -> Iterator[str]:
    cells = [_wrap(cell, width) for cell, width in zip(row, widths, strict=False)]
    for parts in zip_longest(*cells, fillvalue=""):
        padded = (paint(part) + " " * (width - len(part)) for part, width in zip(parts, widths, strict=True))
        yield _GAP.join(padded).rstrip()
    if rest := _GAP.join(filter(None, row[len(widths) :])):
        yield from _wrap(rest, room, _GAP)


def _wrap(text: str, width: int, indent: str = "") -> list[str]:
    if len(indent + text) <= width:
        return [indent + text]
    return textwrap.wrap(
        text,
        width,
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _in_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")
