"""Real agents run only inside the namespaces that ``tests/real/run`` makes."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from tests.real.gateway import Gateway
from tests.real.model import ModelServer
from tests.real.world import World


def isolated() -> bool:
    if sys.platform != "linux" or "ACP_SIDECAR_AGENTS" not in os.environ:
        return False
    loopback_only = [name for _, name in socket.if_nameindex()] == ["lo"]
    one_mapped_user = Path("/proc/self/uid_map").read_text().split() == ["1000", "0", "1"]
    return loopback_only and one_mapped_user


def pytest_configure() -> None:
    if not isolated():
        raise pytest.UsageError(
            "These tests start real agents, which must not reach the network or your logins. "
            "Run them with `make test-agents` or `tests/real/run`."
        )


@contextmanager
def new_world(folders: pytest.TempPathFactory, *, credentials: bool) -> Iterator[World]:
    root = folders.mktemp("w")  # short, because the path of a Unix socket is
    agents = Path(os.environ["ACP_SIDECAR_AGENTS"])
    with closing(ModelServer()) as model, closing(World(root, agents, model, credentials=credentials)) as world:
        yield world


@pytest.fixture(scope="session", autouse=True)
def unpacked_copilot(tmp_path_factory: pytest.TempPathFactory) -> None:
    """As on the machine of somebody who has run it once. Otherwise each child unpacks a copy of its own."""
    with new_world(tmp_path_factory, credentials=True) as world:
        subprocess.run(["copilot", "--no-auto-update", "--help"], env=world.env, capture_output=True, check=True)


@pytest.fixture
def world(tmp_path_factory: pytest.TempPathFactory) -> Iterator[World]:
    with new_world(tmp_path_factory, credentials=True) as world:
        yield world


@pytest.fixture
def logged_out(tmp_path_factory: pytest.TempPathFactory) -> Iterator[World]:
    """A world in which no agent has a key. Their default providers still point at the scripted model."""
    with new_world(tmp_path_factory, credentials=False) as world:
        yield world


@pytest.fixture
def gateway(world: World) -> Iterator[Gateway]:
    """The world's upstream proxy, behind which every provider seems to be."""
    with closing(Gateway(world)) as gateway:
        yield gateway
        print(*gateway.tunnels, *gateway.seen, sep="\n")
