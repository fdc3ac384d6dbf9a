"""A tool's arguments as models really send them, put into the form that the tool declares. No I/O.

Only what has one plain meaning is changed. The rest is left for validation, whose error the model can act on.
"""

import re
from contextlib import suppress
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic.alias_generators import to_snake

from sidecar.base.jsonio import Json, decode
from sidecar.base.settings import Settings

_SYNONYMS = {
    "id": ("child_id", "child_ids"),
    "ids": ("child_ids",),
    "child_id": ("child_ids",),
    "from": ("from_",),
    "schema": ("schema_",),
    "prompt": ("task", "message"),
    "run_in_background": ("background",),
}
_IDS = frozenset({"child_id", "child_ids", "from_", "diff"})
_NAMES = frozenset({"child_ids", "engines"})  # their items hold no comma, as a path or a pattern may


def understood(model: type[Settings], arguments: Json) -> Json:
    given: Json = {}
    for key, value in arguments.items():
        name = _field_for(model, key)
        if name != key and (name in given or not _is_blank(arguments.get(name))):
            name = key
        if name not in model.model_fields:
            if not (_is_blank(value) or value == 0):
                given |= {key: value}
        elif not _is_filler(model, name, value := _shaped(model, name, value)):
            given[name] = value
    return given


def _field_for(model: type[Settings], key: str) -> str:
    """Our results are in camelCase, and models answer in kind."""
    name = to_snake(key[:100])
    return next((each for each in (name, *_SYNONYMS.get(name, ())) if each in model.model_fields), key)


def _is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip() in ("", "null")
    return value in (None, [], {})


def _is_filler(model: type[Settings], name: str, value: Any) -> bool:
    """Some models must fill in every argument. A zero counts only where the field has a use for one."""
    if model.model_fields[name].is_required():
        return value in (None, "")
    if value is False:
        return "boolean" not in _types(model, name)
    if value not in (0, "0"):
        return _is_blank(value)
    with suppress(ValidationError):
        _adapter(model, name).validate_python(value)
        return False
    return True


def _shaped(model: type[Settings], name: str, value: Any) -> Any:
    types = _types(model, name)
    if isinstance(value, str) and types & {"array", "object"} and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError):
            value = decode(value.encode())
    if "array" in types and value not in (0, "0"):
        items = value if isinstance(value, list) else [value]
        if name in _NAMES:
            items = [part for item in items for part in (re.split(r"[,\s]+", item) if type(item) is str else [item])]
        return [_as_id(name, item) for item in items if not _is_blank(item)]
    return _as_id(name, value)


def _as_id(name: str, value: Any) -> Any:
    if name in _IDS and type(value) is float:
        return repr(value)
    return value


def ids_sent_as_numbers(arguments: Json) -> list[str]:
    """As a number, 0.1 may have been meant as 0.10."""
    ids = (value for key, value in arguments.items() if key.lower().endswith(("id", "ids", "from", "diff")))
    return [repr(item) for each in ids for item in (each if type(each) is list else [each]) if type(item) is float]


@cache
def _adapter(model: type[Settings], name: str) -> TypeAdapter[Any]:
    field = model.model_fields[name]
    return TypeAdapter(field.rebuild_annotation())


@cache
def _types(model: type[Settings], name: str) -> frozenset[str]:
    schema = _adapter(model, name).json_schema()
    return frozenset(each.get("type", "") for each in schema.get("anyOf", [schema]))
