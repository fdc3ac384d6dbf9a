"""Attachments and MCP servers."""

import sys

import pytest

from sidecar.base.errors import ConfigError, Refused
from tests.pool.helpers import QUOTA, leading
from tests.support.scripts import call, choices

SEES = {"agentCapabilities": {"promptCapabilities": {"image": True, "embeddedContext": True}}}
IMAGE = {"type": "image", "mimeType": "image/png", "data": "iVBORw=="}


def blocks(mock):
    return mock.received("session/prompt")[0]["prompt"]


async def test_each_engine_gets_what_it_can_take_and_the_rest_is_noted(world):
    (world.project / "shot").write_bytes(b"\x89PNG")
    blind = world.mock("child", {"fallback": ["seeing"]}, always=[QUOTA])
    seeing = world.mock("seeing", greeting=SEES)
    outcome, _ = await world.run("Look", attach=["shot", "notes.txt"])

    assert {each["type"] for each in blocks(blind)} == {"text"} and "alpha" in blind.prompts()[0]
    assert "child cannot take this image, so it was left out: image/png" in outcome.notes
    assert IMAGE in blocks(seeing) and "alpha" in seeing.prompts()[0]


async def test_an_agent_attaches_only_what_passes_its_fence(world):
    (world.home / "secret").write_text("secret")
    (world.project / ".env").write_text("secret")
    (world.project / "link").symlink_to(world.home / "secret")
    world.configure({"policies": {"review": {"hidden": [".env"]}}})
    async with leading(world) as lead:
        for name in ("~/secret", "link", ".env"):
            with pytest.raises(Refused, match="attach only what you may read"):
                await lead.delegate(task="Look", attach=[name])
        with pytest.raises(ConfigError, match="cannot read missing"):
            await lead.delegate(task="Look", attach=["missing"])
    assert world.child.logs() == []


async def test_delegate_passes_on_the_editors_image_and_server(world):
    child = world.mock("child", greeting=SEES)
    server = {"name": "docs", "command": sys.executable, "args": [], "env": []}
    async with world.editor(session=False) as editor:
        session = (await editor.request("session/new", cwd=str(world.project), mcpServers=[server]))["sessionId"]
        prompt = [{"type": "text", "text": "/delegate --mcp docs What is this?"}, IMAGE]
        await editor.request("session/prompt", sessionId=session, prompt=prompt)
        assert "allows no tool of docs" in editor.text(session)

    assert blocks(child)[-1]["text"] == "What is this?"
    assert IMAGE in blocks(child) and child.received("session/new")[0]["mcpServers"] == [server]


async def test_a_listed_tool_is_allowed_and_an_agent_needs_a_yes_for_its_server(world):
    world.configure({"mcp_servers": {"docs": {"command": "cat", "env": {"TOKEN": "${LANG}"}}}})
    world.configure({"policies": {"read-only": {"tools": ["docs/search"]}}})
    targets = [("docs", "search"), ("docs", "delete"), ("mail", "search")]
    calls = [call("other", fields={"_meta": {"mcp": {"server": server, "tool": tool}}}) for server, tool in targets]
    await world.run(*calls, {"say": "Done"}, mcp="docs")

    assert choices(world.child) == ["yes", "no", "no"]
    assert world.child.received("session/new")[0]["mcpServers"][0]["env"] == [{"name": "TOKEN", "value": "C.UTF-8"}]
    async with leading(world) as lead:
        with pytest.raises(Refused, match="needs the user's yes"):
            await lead.delegate(task="Go", mcp=["docs"])


async def test_a_role_keeps_the_editors_image(world):
    world.configure({"roles": {"looker": {"prompt": "Look closely."}}})
    child = world.mock("child", greeting=SEES)
    async with world.editor() as editor:
        prompt = [{"type": "text", "text": "/delegate --role looker What is this?"}, IMAGE]
        await editor.request("session/prompt", sessionId=editor.session, prompt=prompt)

    assert IMAGE in blocks(child) and "Look closely." in child.prompts()[0]
