import random

import pytest

from lbsync.core.model.balancer import Health
from lbsync.core.model.health import MemberHealth

ANSWERS = Health.HEALTHY, Health.UNHEALTHY, "healthy", "unhealthy"


@pytest.mark.parametrize("size", [3, 300])
def test_the_short_form_gives_every_answer_that_the_provider_did(size):
    chance, names = random.Random(size), [f"t{n}" for n in range(size)]
    for _ in range(200):
        health = dict.fromkeys(names, chance.choice(ANSWERS))
        for name in chance.sample([*names, "stranger"], chance.randrange(4)):
            health[name] = chance.choice(ANSWERS)
        for name in chance.sample(names, chance.randrange(2)):
            del health[name]
        members = frozenset(chance.choice([names, names[::-1], names[1:]]))
        known = MemberHealth.read(members, health)
        assert {each: known.of(each) for each in members} == {each: health.get(each) for each in members}
