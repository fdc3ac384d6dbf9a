from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.local.client import Client
from tests.support.validity import problems


@pytest.fixture
def client(tmp_path: Path) -> Iterator[Client]:
    """A running engine. Afterwards it must exit at EOF, with only valid frames sent and nothing on stderr."""
    client = Client(tmp_path)
    yield client
    try:
        _, stderr = client.process.communicate(timeout=10)
    finally:
        client.process.kill()
    assert stderr == b""
    assert problems(client.frames, "agent") == []
