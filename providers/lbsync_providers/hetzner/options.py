"""The operator's options."""

from collections.abc import Mapping

from lbsync.provider import Options

FLAG_DEFAULTS = ("use-private-ip", "disable-public-network", "disable-private-ingress")
DEFAULTS = ("location", "network-zone", "type", *FLAG_DEFAULTS)
"""The annotations that take their default from the option of the same name."""


def read_options(options: Mapping[str, str]) -> Options:
    """Raises ConfigError for what is wrong without asking the API."""
    given = Options("hetzner", options, known=("token-file", "endpoint", "network", *DEFAULTS))
    if given.text("location") and given.text("network-zone"):
        raise given.invalid("network-zone", "give either it or location")
    for name in FLAG_DEFAULTS:
        if given.flag(name, False) and name != "disable-private-ingress":
            given.required("network", "NAME")
    return given
