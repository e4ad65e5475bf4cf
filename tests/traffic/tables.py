"""Outcomes as Markdown."""

from tests.traffic.variants import VARIANTS


def cell(outcomes):
    """The sums of these runs, and the time of the slowest."""
    if any(each.problems for each in outcomes):
        return "did not finish"
    failed = sum(each.failed + each.failed_in_outage for each in outcomes)
    text = f"{failed:,} of {sum(each.requests for each in outcomes):,}"
    if cut := sum(each.cut + sum(each.cut_by_exit.values()) + each.cut_in_outage for each in outcomes):
        text += f", {cut} cut"
    if outage := max(each.outage_seconds for each in outcomes):
        later = sum(each.failed + each.cut for each in outcomes)
        text += f", {later or 'none'} after {outage:.1f} s"
    return f"{text}; {max(each.seconds for each in outcomes):.0f} s"


def table(rows):
    """`rows` holds lists of outcomes, by scenario and then by variant."""
    variants = [name for name in VARIANTS if any(name in row for row in rows.values())]
    lines = [["Scenario", *(VARIANTS[name].heading for name in variants)], ["---", *["---:"] * len(variants)]]
    for scenario, row in rows.items():
        lines.append([scenario.title, *(cell(row[name]) if name in row else "" for name in variants)])
    if all(scenario.goal for scenario in rows):
        goals = "Goal", "---:", *(f"{scenario.goal} s" for scenario in rows)
        lines = [[*line, goal] for line, goal in zip(lines, goals, strict=True)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
