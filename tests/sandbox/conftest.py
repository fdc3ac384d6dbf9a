import pytest

from tests.support.jail import require_bubblewrap


@pytest.fixture
async def jailed(world):
    return await require_bubblewrap(world)
