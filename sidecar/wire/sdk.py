"""The ACP SDK, imported at its first use. That takes about a second, in which an engine can already start."""

import gc
import importlib
import sys
from typing import TYPE_CHECKING, Any

import anyio.to_thread
from pydantic import BaseModel

from sidecar.base.jsonio import Json

if TYPE_CHECKING:
    from acp import schema as schema
    from acp.connection import Connection as Connection
    from acp.exceptions import RequestError as RequestError

_HOMES = {"schema": "acp", "Connection": "acp.connection", "RequestError": "acp.exceptions"}
_loaded = False

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(name)
        globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
        return globals()[name]


def build_models_lazily() -> None:
    """Each at its first use, which halves the import. It holds for all pydantic models, so a library must not ask."""
    BaseModel.model_config["defer_build"] = True


async def load() -> None:
    """Import the SDK without stopping the event loop."""
    if not _loaded:
        await anyio.to_thread.run_sync(_import)


def _import() -> None:
    global _loaded
    pause = gc.isenabled() and "acp" not in sys.modules
    if pause:
        gc.disable()  # the import makes no garbage, and looking for some takes a quarter of its time
    try:
        importlib.import_module("acp")
        _loaded = True
    finally:
        if pause:
            if gc.get_freeze_count():  # the program keeps its start-up's objects out of collections, and so these
                gc.freeze()
            gc.enable()


def dump(model: BaseModel) -> Json:
    """A frame that we author, as it goes on the wire."""
    return model.model_dump(by_alias=True, exclude_none=True, exclude_unset=True)
