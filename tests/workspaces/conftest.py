import pytest

from tests.support.jail import require_layers


@pytest.fixture
async def layered(world):
    return await require_layers(world)


@pytest.fixture(params=["copy", "overlay"])
async def either(world, request):
    return await require_layers(world) if request.param == "overlay" else world
