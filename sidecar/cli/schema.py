"""`acp-sidecar schema`: a JSON Schema for a user's `runtime.json`.

The models describe the merged config after reading. A user's file is a part of one, in any spelling that we accept.
"""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from sidecar.base.jsonio import Json
from sidecar.config.loading import shipped_config
from sidecar.config.models import Config

_VARIABLE = r"\$\{\w+(:-[^}]*)?\}"
_NUMBER_AS_TEXT = {"type": "string", "pattern": rf"^\s*\+?\d+(\.\d+)?\s*$|{_VARIABLE}"}
_FULL_PATH = r"^([/\\]|~($|[/\\])|\$\{|[A-Za-z]:[/\\])"
_SYNONYMS = {"reject": ["deny"]}
_LAYERED = {"lead": "LeadSettings", "children": "ChildSettings", "limits": "Limits"}


class _AsWritten(GenerateJsonSchema):
    """Follows each validator that accepts more than the type which it yields."""

    def function_before_schema(self, schema: Any) -> Json:
        plain = super().function_before_schema(schema)
        match schema["function"]["function"].__name__:
            case "spelled":
                words = [*plain["enum"], *(other for word in plain["enum"] for other in _SYNONYMS.get(word, ()))]
                pattern = rf"^\s*({'|'.join(map(_in_any_case, words))})\s*$|{_VARIABLE}"
                return {"anyOf": [plain, {"type": "string", "pattern": pattern}]}
            case "as_prefix":
                return {"anyOf": [plain | {"minItems": 1}, {"type": "string", "minLength": 1}]}
            case "_scalar_as_text":
                return plain | {"type": ["string", "number", "boolean"]}
        return plain

    def dict_schema(self, schema: Any) -> Json:
        keys = {}
        if "keys_schema" in schema:
            keys = self.generate_inner(schema["keys_schema"])
        return super().dict_schema(schema) | ({"propertyNames": keys} if "anyOf" in keys else {})

    def int_schema(self, schema: Any) -> Json:
        return {"anyOf": [super().int_schema(schema), _NUMBER_AS_TEXT]}

    def float_schema(self, schema: Any) -> Json:
        return {"anyOf": [super().float_schema(schema), _NUMBER_AS_TEXT]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _in_any_case(word: str) -> str:
    return "".join(f"[{char}{char.upper()}]" if char.isalpha() else char for char in word)


def runtime_schema() -> Json:
    schema = Config.model_json_schema(schema_generator=_AsWritten)
    shipped = shipped_config()
    models = schema["$defs"]
    properties = schema["properties"]
    for whole in (schema, models["AcpEngineSpec"], *(models[name] for name in _LAYERED.values())):
        del whole["required"]
    for part, name in _LAYERED.items():
        for key, value in getattr(shipped, part).model_dump(mode="json").items():
            models[name]["properties"][key]["default"] = value
    engine = properties["engines"]["additionalProperties"]
    properties["engines"]["properties"] = dict.fromkeys(shipped.engines, engine)
    # In an entry an engine needs no command, since it may have one from further out.
    in_entry = {key: dict(value) for key, value in properties.items() if key != "projects"}
    models["ProjectEntry"] = {"type": "object", "properties": in_entry, "additionalProperties": False}
    properties["projects"]["additionalProperties"] = {"$ref": "#/$defs/ProjectEntry"}
    properties["projects"]["propertyNames"] = {"pattern": _FULL_PATH}
    properties["engines"]["additionalProperties"] = {
        "allOf": [engine],
        "anyOf": [{"required": ["command"]}, {"required": ["extends"]}],
    }
    properties["$schema"] = {"type": "string"}
    return {"$schema": _AsWritten.schema_dialect, **schema, "title": "runtime.json"}


def schema_command() -> int:
    print(json.dumps(runtime_schema(), indent=2))
    return 0
