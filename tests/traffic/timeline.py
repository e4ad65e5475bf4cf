"""What happened when, for whoever has to explain a lost request."""

import itertools
import time
from datetime import datetime


class Timeline:
    def __init__(self):
        self._entries = []

    def note(self, what, at=None):
        self._entries.append((at or time.time(), what))

    def add_losses(self, losses):
        """One line for each second, port and kind of loss."""

        def kind(loss):
            return int(loss.began), loss.port, loss.pod, loss.timed_out

        for (_, port, pod, timed_out), alike in itertools.groupby(sorted(losses, key=kind), kind):
            times = [loss.began for loss in alike]
            what = f"connections to {pod}" if pod else "requests"
            self.note(f"LOST {len(times)} {what} on port {port}{' (timed out)' * timed_out}", min(times))

    def add_records(self, source, records):
        for record in records:
            at = datetime.fromisoformat(record.pop("timestamp")).timestamp()
            self.note(f"{source}: {' '.join(f'{key}={value}' for key, value in record.items())}", at)

    def add_events(self, events):
        for event in events:
            at = datetime.fromisoformat(event.get("eventTime") or event["metadata"]["creationTimestamp"])
            about = "{kind} {name}".format_map(event["involvedObject"])
            self.note(f"Event {event['type']} {event['reason']}, {about}: {event['message']}", at.timestamp())

    def __str__(self):
        return "\n".join(
            f"{time.strftime('%X', time.gmtime(at))}.{int(at % 1 * 1000):03} {what}"
            for at, what in sorted(self._entries)
        )
