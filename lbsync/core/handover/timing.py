"""Every guess that handover makes about time, in seconds. The load balancers' own are in balancers.py."""

from msgspec import Struct


class Timing(Struct, frozen=True, kw_only=True):
    """The times that an operator can set."""

    timeout: float = 600.0
    drain_time: float = 15.0
    kube_proxy: float = 2.0
    """From a change of an EndpointSlice until every node acts on it. kube-proxy syncs once a second."""


SLICE_LAG = 5.0
"""From a pod's readiness, in whole seconds, until its slices list it. Only for those that nobody saw join."""
STUCK_AFTER = 30.0
"""A replacement that is refused, unschedulable or not ready for this long is taken as a fact."""
SLOWEST_START = 300.0
"""A pod that was older than this at the request, and is not ready, is no replacement that is starting."""
FAILING_PROVIDER = 10.0
"""How long a pool that cannot be read or written is waited for, before the timers stand in."""
SLOW_PROVIDER = 60.0
"""The same for a removal that has not failed. One write can take most of a minute on Azure."""
SILENT_DRAINER = 120.0
"""An eviction that a budget forbids is called off when nobody has asked for this long."""
NOTE_REQUEST_EVERY = 30.0
"""Each note is a write, and some drainers ask without a pause."""
NEXT_RETRY = 25.0
"""By then any drainer that retries has asked again. Cluster API, the slowest, asks every 20 s."""
LEADER_FIRST = 2.0
"""At the deadline the leader lets the pod go and reports it. The webhook does so only after this."""
PROGRESS_SHARE = 0.9
"""Of a workload's progress deadline. A hold is no progress, and a missed deadline fails a release."""
OTHER_EVICTIONS = 0.5
"""A drain evicts all of a node's pods at once, in no order. By then the sentinel's is not the only one."""
RETRY_SENTINEL = 60.0
"""A node that rejects its sentinel would otherwise get one after another."""
IDLE_NAMESPACE = 30.0
"""How long the leader goes on watching a namespace after a handover, since a rollout asks again soon."""
MISSING_RIGHT = 20.0
"""An API server that starts refuses everyone for a moment. After this long, a right is missing."""
WEBHOOK_MISSING = 2.0
"""One write to a slice can miss the webhook, as when a replica stops. For this long, it is not there."""
