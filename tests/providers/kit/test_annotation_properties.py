"""Whatever a tenant writes, an adapter either takes it or refuses it in one short line."""

from unittest import mock

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lbsync.provider import Refused
from lbsync_providers._kit.annotations import Annotations
from lbsync_providers.aws import desired as aws
from lbsync_providers.aws.options import AwsOptions
from lbsync_providers.hetzner import desired as hetzner
from lbsync_providers.openstack import desired as openstack
from lbsync_providers.openstack.options import OpenStackOptions
from tests.providers.rest import annotated, service_spec

OPTIONS = OpenStackOptions({"subnet-id": "0" * 32, "floating-network-id": "none"})
ADAPTERS = {
    "hetzner": (hetzner.PREFIX, lambda spec: hetzner.Desired(spec, {"location": "fsn1"}, 1).creation()),
    "openstack": (openstack.PREFIX, lambda spec: openstack.Desired(spec, OPTIONS, None, (2, 30)).creation()),
    "aws": (aws.PREFIX, lambda spec: aws.Desired(spec, AwsOptions({})).warnings),
}
WORDS = ["true", "0", "V2", "5s", "-1", "tcp", "a.b", "0" * 32, "\u0663", "\x1b[2J\nforged", "a-" * 120 + "!"]
VALUES = st.one_of(st.sampled_from(WORDS), st.text(), st.integers().map(str))


@pytest.mark.parametrize("name", ADAPTERS)
@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(value=VALUES)
@example(value="9" * 250_000)
@example(value="a." * 125_000)
def test_any_value_of_any_annotation(name, value):
    prefix, read = ADAPTERS[name]
    with mock.patch.object(Annotations, "given", autospec=True, side_effect=Annotations.given) as asked:
        read(service_spec())
    known = {key for given, key in (call.args for call in asked.call_args_list) if given.prefix}
    assert len(known) > 15
    for key in known:
        try:
            outcome = repr(read(annotated(service_spec(), prefix, {key: value})))
        except Refused as refusal:
            outcome = str(refusal)
        assert outcome.isprintable() and len(outcome) < 4000
