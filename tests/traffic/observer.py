"""Follows a namespace's pods and endpoints, and notes each change in the timeline."""

import asyncio

from lbsync.core.handover.mark import Phase, read_mark
from lbsync.core.handover.names import HandoverNames
from tests.lab.nodes.fleet import is_ready
from tests.lab.objects import CLASS

_MARK = HandoverNames(CLASS).mark


def phase_of(pod):
    """Its step in a handover, if it is in one. A pod that lbsync deletes gets no last mark."""
    mark = read_mark(pod["metadata"].get("annotations", {}).get(_MARK), pod["metadata"]["uid"])
    return mark and (Phase.FINISH if "deletionTimestamp" in pod["metadata"] else mark.phase)


class Observer:
    def __init__(self, cluster, namespace, note):
        self.ended = set()
        """The names of the pods that have been told to stop."""
        self.phases = set()
        """Those that any pod's mark has shown."""
        self.times_unserved = 0
        """How often a slice has been seen with no ready endpoint."""
        self.on_phase = lambda phase: None
        self._cluster, self._namespace, self._note = cluster, namespace, note
        self._noted = {}

    async def run(self):
        await asyncio.gather(self._follow_pods(), self._follow_slices())

    async def _follow_pods(self):
        async for change, pod in self._cluster.watch("Pod", self._namespace):
            name, phase = pod["metadata"]["name"], phase_of(pod)
            if phase:
                self.phases.add(phase)
                self.on_phase(phase)
            deleted = "deletionTimestamp" in pod["metadata"]
            if deleted or change == "DELETED" or pod["status"]["phase"] == "Failed":
                self.ended.add(name)
            state = "gone" if change == "DELETED" else "Ready" if is_ready(pod) else pod["status"]["phase"]
            words = state, deleted and "deleted", phase and f"marked {phase}"
            self._say(f"pod {name} on {pod['spec'].get('nodeName')}", ", ".join(filter(None, words)))

    async def _follow_slices(self):
        async for _, piece in self._cluster.watch("EndpointSlice", self._namespace):
            endpoints = piece["endpoints"] or ()
            self.times_unserved += not any(each["conditions"]["ready"] for each in endpoints)
            self._say(f"slice {piece['metadata']['name']}", ", ".join(sorted(map(_describe, endpoints))))

    def _say(self, subject, state):
        if self._noted.get(subject) != state:
            self._noted[subject] = state
            self._note(f"{subject}: {state}")


def _describe(endpoint):
    conditions = "+".join(name for name, holds in endpoint["conditions"].items() if holds) or "unready"
    return f"{endpoint['nodeName']}/{endpoint['targetRef']['name'].rpartition('-')[2]} {conditions}"
