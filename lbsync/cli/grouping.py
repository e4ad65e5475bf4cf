"""Rows that say the same of many Services or nodes, as one row."""

from collections.abc import Callable, Hashable, Sequence
from itertools import product

from msgspec import Struct

from lbsync.cli.output import is_long, print_table, print_text
from lbsync.util.phrases import join_first

NODE_ITSELF = "(the node)"
"""In place of a Service."""
_MOST_NAMES = 3
_WITHIN_SECONDS = 60


class Row(Struct):
    """`cells` hold for each of these Services with each of these nodes."""

    services: list[str]
    nodes: list[str]
    cells: tuple[str, ...]
    time: float = 0

    def service_names(self) -> str:
        return self.services[0] if len(self.services) == 1 else f"{len(self.services)} Services"

    def node_names(self) -> str:
        """A few are all named, since they are what the reader is looking for."""
        return join_first(self.nodes, _MOST_NAMES if is_long(self.nodes) else len(self.nodes))


def print_grouped(
    header: Sequence[str],
    rows: Sequence[Row],
    line: Callable[[Row], Sequence[str]] = lambda row: (row.service_names(), row.node_names(), *row.cells),
    *,
    show_all: bool,
) -> None:
    """Takes rows of one Service each, in order of time if they have one. A short table is left as it is."""
    if is_long(rows) and not show_all:
        rows = _merge(rows, lambda row: tuple(row.nodes), lambda row: row.services)
        rows = _merge(rows, lambda row: frozenset(row.services), lambda row: row.nodes)
    print_table(header, [line(row) for row in rows])
    if any(len(row.services) > 1 or is_long(row.nodes) for row in rows):
        print_text("Rows that say the same are shown as one; --all lists each.")


def _merge(
    rows: Sequence[Row], shared: Callable[[Row], Hashable], gathered: Callable[[Row], list[str]]
) -> list[Row]:
    """Never moves a row before an earlier one about the same Service and node: the last word stays last."""
    merged: list[Row] = []
    open_rows: dict[Hashable, int] = {}
    latest: dict[tuple[str, str], int] = {}
    for row in rows:
        key, pairs = (row.cells, shared(row)), list(product(row.services, row.nodes)) if row.time else []
        place = open_rows.get(key, -1)
        in_order = place >= 0 and all(latest.get(pair, -1) < place for pair in pairs)
        if in_order and row.time - merged[place].time <= _WITHIN_SECONDS:
            gathered(merged[place]).extend(gathered(row))
        else:
            place = open_rows[key] = len(merged)
            merged.append(Row(list(row.services), list(row.nodes), row.cells, row.time))
        latest.update(dict.fromkeys(pairs, place))
    return merged
