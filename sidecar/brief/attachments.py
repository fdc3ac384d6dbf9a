"""Files that go with a task, as ACP content."""

import base64
import mimetypes
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sidecar.agents.agent import Agent
from sidecar.agents.connection.handshake import takes
from sidecar.agents.runner import Prompt
from sidecar.base.errors import ConfigError, Refused
from sidecar.base.files import folder_of, open_regular
from sidecar.base.jsonio import Json, as_object, as_text, dig
from sidecar.base.text import defused, one_line
from sidecar.config.reading import decode_text
from sidecar.history.entries import block_text
from sidecar.permissions.fence import Fence
from sidecar.permissions.secrets import is_env_file
from sidecar.workspaces.env_files import with_stand_ins

MOST_BYTES = 20 << 20
_MENTIONED_BYTES = 256 << 10
_IMAGES = {"png": rb"\x89PNG", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"(?s)RIFF....WEBP"}


def attached(names: Sequence[str], fence: Fence, *, fenced: bool) -> list[Json]:
    """`fenced`: they must pass the fence, as what an agent names must. It blocks."""
    blocks = []
    room = MOST_BYTES
    for name in names:
        try:
            real = fence.resolve(name)
            if fenced and (objection := fence.objection_to_resolved(real, write=False)):
                raise Refused(f"attach: {one_line(name, 200)} {objection}; attach only what you may read")
            with folder_of(*fence.view.split(real)) as (folder, leaf), open_regular(folder, leaf) as file:
                data = file.read(room + 1)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise ConfigError(f"attach: cannot read {one_line(name, 200)}: {cause}; name a file") from None
        if fenced and (is_env_file(real.name) or is_env_file(name) or ".git" in real.parts):
            data = with_stand_ins(data)[0]
        if (room := room - len(data)) < 0:
            raise ConfigError(
                f"attach: with {one_line(name, 200)} there are more than {MOST_BYTES >> 20} MiB; "
                "name the file in the task instead"
            )
        blocks.append(_block(real, data))
    return blocks


def followed(block: Json, fence: Fence) -> Json:
    """The image or small file that an editor has only linked to, since the child may not reach it. It blocks."""
    if block.get("type") == "resource_link" and (uri := as_text(block.get("uri"))).startswith("file:///"):
        with suppress(OSError, ValueError):
            path = unquote(urlsplit(uri).path).removeprefix("/" if os.name == "nt" else "")
            if os.path.getsize(path) <= _MENTIONED_BYTES or _type_of(path).startswith("image/"):
                return attached([path], fence, fenced=False)[0]
    return block


def _type_of(name: str) -> str:
    return mimetypes.guess_type(name)[0] or "application/octet-stream"


def _block(path: Path, data: bytes) -> Json:
    uri = path.as_uri()
    kind = _type_of(path.name)
    encoded = base64.b64encode(data).decode()
    if image := next((name for name, start in _IMAGES.items() if re.match(start, data)), None):
        return {"type": "image", "mimeType": f"image/{image}", "data": encoded}
    if data.startswith(b"%PDF-"):
        kind = "application/pdf"
    else:
        with suppress(ConfigError):
            return {"type": "resource", "resource": {"uri": uri, "text": defused(decode_text(data, path))}}
    if kind.startswith("audio/"):
        return {"type": "audio", "mimeType": kind, "data": encoded}
    return {"type": "resource", "resource": {"uri": uri, "mimeType": kind, "blob": encoded}}


def block_has_text(block: Json) -> bool:
    return "text" in block or "text" in as_object(block.get("resource"))


def fitted(prompt: Prompt, agent: Agent) -> Prompt:
    """With words in place of what this engine cannot take."""
    has_media = any(each.get("type") in ("image", "audio") for part in prompt for each in part.blocks)
    fit = partial(_fitted, agent=agent, no_files=has_media and agent.spec.engine.dialect.media_alone)
    return [part.model_copy(update={"blocks": list(map(fit, part.blocks))}) for part in prompt]


def _fitted(block: Json, agent: Agent, no_files: bool) -> Json:
    kind = as_text(block.get("type"))
    resource = as_object(block.get("resource"))
    is_taken = any(fnmatch(as_text(resource.get("mimeType")), each) for each in agent.spec.engine.dialect.binary_types)
    lost = ("blob" in resource and not is_taken) or (no_files and kind.startswith("resource"))
    if not lost and takes(agent.link, block):
        return block
    if "text" in resource or kind == "resource_link":
        return {"type": "text", "text": block_text(block)}
    what = one_line(as_text(dig(block, "resource.uri") or block.get("mimeType")), 300)
    agent.remark(
        f"{agent.spec.engine_name} cannot take this {'file' if resource else kind}, so it was left out: {what}"
    )
    return {"type": "text", "text": f"[An attachment that you cannot be sent was left out: {defused(what)}]"}
