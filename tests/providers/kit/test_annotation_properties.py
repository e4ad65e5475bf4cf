"""Whatever a tenant writes, an adapter either takes it or refuses it in one short line."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lbsync.provider import Refused
from lbsync_providers.hetzner import desired as hetzner
from lbsync_providers.openstack import desired as openstack
from lbsync_providers.openstack.options import OpenStackOptions
from tests.providers.rest import annotated, service_spec

OPTIONS = OpenStackOptions({"subnet-id": "0" * 32, "floating-network-id": "none"})
ADAPTERS = {
    "hetzner": (hetzner, hetzner.KNOWN, lambda spec: hetzner.Desired(spec, {"location": "fsn1"}, 1)),
    "openstack": (openstack, openstack._KNOWN, lambda spec: openstack.Desired(spec, OPTIONS, None, (2, 30))),
}
WORDS = ["true", "0", "V2", "5s", "-1", "tcp", "a.b", "0" * 32, "\u0663", "\x1b[2J\nforged", "a-" * 120 + "!"]
VALUES = st.one_of(st.sampled_from(WORDS), st.text(), st.integers().map(str))


@pytest.mark.parametrize("name", ADAPTERS)
@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(value=VALUES)
@example(value="9" * 250_000)
@example(value="a." * 125_000)
def test_any_value_of_any_annotation(name, value):
    module, known, read = ADAPTERS[name]
    for key in known:
        try:
            outcome = repr(read(annotated(service_spec(), module.PREFIX, {key: value})).creation())
        except Refused as refusal:
            outcome = str(refusal)
        assert outcome.isprintable() and len(outcome) < 4000
