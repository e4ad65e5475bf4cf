import argparse

import pytest

from benchmarks.__main__ import ROWS, parse_rows
from benchmarks.admission import order
from benchmarks.goals import percentile_99, table
from benchmarks.isolation import require_no_route
from benchmarks.results import Job, Results
from benchmarks.run import turns


def cells(row, **jobs):
    """Of each line, what follows its title."""
    lines = table(Results(jobs=jobs), ROWS[row]).splitlines()[2:]
    return [[cell.strip() for cell in line.split("|")[2:-1]] for line in lines]


def test_an_exclusion_is_compared_with_the_peer_that_has_as_many_workers_and_with_the_floor():
    mine = Job(series={"exclude": [0.1, 0.14, 9], "one call plus one watch event": [0.11]})
    assert cells("exclude", small={"lbsync": mine, "peer-64": Job(series={"exclude": [0.3]})}) == [
        ["0.140 s", "0.300 s", "0.55 x the peer", "0.467 x, met"],
        ["0.140 s", "", "1.25 x one call plus one watch event", "1.273 x, missed"],
    ]


def test_a_handover_is_judged_by_its_worst_sample():
    mine = Job(series={"provider": [0.1, 0.1, 0.51], "alone": [0.1, 0.5]})
    assert [line[-1] for line in cells("handover", handover={"lbsync": mine})] == ["missed", "met"]


def test_a_failed_job_gives_no_figure_even_from_its_good_samples():
    mine = Job(series={"exclude": [0.123]}, failure="3 load balancers have the wrong members")
    (line,) = cells("exclude-large", large={"lbsync": mine, "peer-10": Job(series={"exclude": [30]})})
    assert line == ["failed", "30.0 s", "0.04 x the peer", "failed"]


def test_nothing_is_met_without_measurements():
    assert {line[-1] for row in ROWS for line in cells(row)} == {"not run"}


def test_requests_that_start_a_handover_reach_the_percentile():
    pods = list(order(20, 1000))
    firsts = [pod is not None and pod not in pods[:turn] for turn, pod in enumerate(pods)]
    assert (sum(firsts), percentile_99(firsts)) == (20, True)


def test_rows_share_their_measurements():
    chosen = [goal for row in parse_rows("memory, restart,handover") for goal in ROWS[row]]
    assert turns(chosen, True) == [("handover", "lbsync"), ("large", "lbsync"), ("large", "peer-10")]
    assert turns(chosen, False) == [("handover", "lbsync"), ("large", "lbsync")]
    with pytest.raises(argparse.ArgumentTypeError, match="no row 'speed'; choose from exclude, exclude-"):
        parse_rows("memory,speed")


@pytest.mark.parametrize("table", ["route", "ipv6_route"])
def test_any_route_out_is_refused(tmp_path, table):
    (tmp_path / "route").write_text("Iface\tDestination\n")
    (tmp_path / "ipv6_route").write_text("0001 80 00200200 lo\n")
    require_no_route(tmp_path)
    with (tmp_path / table).open("a") as file:
        file.write("eth0\t00000000\n" if table == "route" else "0000 00 00000003 eth0\n")
    with pytest.raises(SystemExit, match="route out through eth0"):
        require_no_route(tmp_path)
