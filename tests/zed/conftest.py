"""Zed runs only inside the namespaces that ``tests/zed/run`` makes."""

from contextlib import closing

import pytest

from tests.real.conftest import pytest_configure, world  # noqa: F401
from tests.zed.driver import Zed


@pytest.fixture
def zed(world, request):  # noqa: F811
    with closing(Zed(world)) as zed:
        yield zed
        zed.shot(f"end-of-{request.node.name}", wait=False)
