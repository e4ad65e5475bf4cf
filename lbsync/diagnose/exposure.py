"""Whether a pod that handover does not hold serves on until its traffic has stopped."""

import math
from typing import NamedTuple

from lbsync.core.handover.model import Hook, Pod
from lbsync.core.model.objects import Service
from lbsync.diagnose.handover import Outlook
from lbsync.util.durations import format_duration


class Exposure(NamedTuple):
    sentence: str
    known: bool = True
    """False if it only says what lbsync cannot judge."""


def seconds_to_serve_on(service: Service, outlook: Outlook) -> int:
    """For how long after its deletion a pod may still be sent requests."""
    view = outlook.view(service)
    return math.ceil(max(view.times.notice if view.follows_pods else 0, outlook.survey.timing.kube_proxy))


def exposure(pod: Pod, service: Service, outlook: Outlook) -> Exposure | None:
    """Only a plain sleep in every container is sure: any other hook may fail the pod's readiness at once."""
    seconds = seconds_to_serve_on(service, outlook)
    if pod.hook is Hook.SLEEP and pod.pre_stop >= seconds:
        return None
    window = f"Its pods may get requests for {format_duration(seconds)} after they are told to stop"
    if pod.hook is Hook.OTHER:
        return Exposure(
            f"{window}, and lbsync cannot tell whether their preStop hooks wait that long.", False
        )
    sleep = (
        f"sleep for only {format_duration(pod.pre_stop)}"
        if pod.pre_stop
        else "do not sleep in every container"
    )
    has = "have no preStop hook" if pod.hook is Hook.NONE else sleep
    return Exposure(f"{window}, and {has}. So requests can fail, unless the application waits by itself.")
