"""What one run of a scenario counted."""

from dataclasses import dataclass, field


@dataclass
class Outcome:
    requests: int = 0
    failed: int = 0
    held: int = 0
    """Connections that stayed open for a while."""
    cut: int = 0
    """Held connections that broke while their pod still ran."""
    cut_by_exit: dict[str, int] = field(default_factory=dict)
    """Held connections that were still open when their pod ended, by app."""
    outage_seconds: float = 0
    """How long a fault lasted that no controller can hide, such as a power cut. Its losses count apart."""
    failed_in_outage: int = 0
    cut_in_outage: int = 0
    seconds: float = 0
    """How long the drain, the rollout or the other maintenance took."""
    longest_stall: float = 0
    problems: list[str] = field(default_factory=list)
    """What was left over, and any step of the scenario that failed."""
    folder: str = ""
    """It holds timeline.log, and the logs of lbsync and kubectl."""

    def count(self, load, outages, ended_pods):
        self.requests, self.held, self.longest_stall = load.requests, load.held, load.longest_stall
        self.outage_seconds = sum(end - start for start, end in outages)
        for loss in load.losses:
            if any(loss.began <= end and loss.ended >= start for start, end in outages):
                self.failed_in_outage += not loss.pod
                self.cut_in_outage += bool(loss.pod)
            elif not loss.pod:
                self.failed += 1
            elif loss.pod in ended_pods and not loss.timed_out:
                app = loss.pod.partition("-")[0]
                self.cut_by_exit[app] = self.cut_by_exit.get(app, 0) + 1
            else:
                self.cut += 1

    def faults(self, exit_may_cut=()):
        """Why this run was not clean, if it was not."""
        counts = {
            "failed requests": self.failed,
            "connections cut": self.cut,
        }
        counts |= {
            f"connections cut by the exit of a {app} pod": n
            for app, n in self.cut_by_exit.items()
            if app not in exit_may_cut
        }
        return [*(f"{what}: {count}" for what, count in counts.items() if count), *self.problems]
