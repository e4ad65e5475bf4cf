"""A public load balancer whose Service asks to be internal, but is refused.

It is closed, unless it was already so under a release that left it serving: an upgrade may cut no traffic.
A mark tells the two apart. A public load balancer gets it while its Service does not ask to be internal.
"""

from lbsync.provider import Refused

CLOSE_IF_INTERNAL = {"lbsync.io/close-if-internal": "true"}
"""The mark. It is stored in clouds, so it may not change."""


def with_exposure(refusal: Refused, *, closed: bool) -> Refused:
    outcome = (
        "so its public load balancer is closed until this is mended"
        if closed
        else "but its load balancer is STILL PUBLIC, as before lbsync's upgrade; to close it, remove that "
        "annotation, wait for the next Event, and set it again"
    )
    return Refused(f"{refusal}. The Service is annotated as internal, {outcome}")
