"""Load balancers as commit f8385e2 left them."""

import pytest
from msgspec.structs import replace

from lbsync.provider import Refused, Target
from tests.providers.aws.specs import OWNER, PREFIX, ids
from tests.providers.aws.stored import STORED, StoredAccount


@pytest.mark.parametrize(
    ("name", "writes"),
    [
        ("plain", {"authorize_security_group_ingress": 1, "modify_target_group_attributes": 1}),
        ("tuned", {"authorize_security_group_ingress": 1, "add_tags": 2}),
    ],
)
async def test_it_opens_whole_and_gains_only_the_new_defaults(monkeypatch, name, writes):
    """Those are the rule for path MTU discovery, and no client IP preservation or, if public, a tag."""
    account = StoredAccount()
    provider = await account.open(monkeypatch)
    for seen in (await provider.observe(STORED[name]), await provider.ensure(STORED[name])):
        assert seen.owner == STORED[name].owner and ids(seen.targets) == set(account.instances)
    assert set(await provider.list_owned(OWNER.cluster, OWNER.class_name)) == {
        s.owner for s in STORED.values()
    }
    assert account.writes == writes


async def test_one_with_proxy_protocol_gets_a_check_that_can_pass_and_keeps_its_targets(monkeypatch):
    account = StoredAccount()
    provider = await account.open(monkeypatch)
    assert not (await provider.observe(STORED["proxy"])).configured
    assert ids((await provider.ensure(STORED["proxy"])).targets) == set(account.instances)
    assert account.writes == {
        "authorize_security_group_ingress": 2,
        "modify_target_group": 1,
        "modify_target_group_attributes": 1,
        "revoke_security_group_ingress": 1,
    }


async def test_a_public_one_that_was_already_annotated_as_internal_serves_until_that_is_done_again(
    monkeypatch,
):
    account, public = StoredAccount(), STORED["tuned"]
    provider = await account.open(monkeypatch)
    internal = replace(public, annotations={f"{PREFIX}internal": "true"})
    with pytest.raises(Refused, match="STILL PUBLIC"):
        await provider.ensure(internal)
    await provider.update_targets(internal, (), [Target(account.instances[0])])
    assert account.writes == {"deregister_targets": 2}

    for annotations, outcome in (({}, "gets a new address$"), (internal.annotations, "is closed")):
        assert not account.calls["revoke_security_group_ingress"]
        with pytest.raises(Refused, match=outcome):
            await provider.ensure(replace(public, annotations=annotations))
    assert account.calls["revoke_security_group_ingress"]
