"""The base of every model that is read from a file that a person wrote."""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, GetJsonSchemaHandler, model_validator

from sidecar.base.errors import unknown


class Settings(BaseModel):
    """Frozen, and strict about keys: a typo must never be a setting that silently does nothing."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, data: Any) -> Any:
        if isinstance(data, dict):
            for key, value in data.items():
                if key not in cls.model_fields:
                    raise ValueError(unknown("key", key, cls.model_fields))
                if isinstance(value, bool) and cls.model_fields[key].annotation not in (bool, bool | None):
                    raise ValueError(f"{key} cannot be true or false")
                if isinstance(value, str) and "\0" in value:
                    raise ValueError(f"{key} holds a NUL character; remove it")
        return data

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        """Fields are described by their docstrings. Pydantic could read those itself, but would at every start."""
        schema = handler(core_schema)
        for name, field in handler.resolve_ref_schema(schema).get("properties", {}).items():
            found = (_docstrings(owner.__module__).get((owner.__name__, name)) for owner in cls.__mro__[:-2])
            if words := next(filter(None, found), None):
                field["description"] = words
        return schema


@cache
def _docstrings(module: str) -> dict[tuple[str, str], str]:
    """The string below each annotated field in a module, by class and field."""
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {
        (owner.name, ast.unparse(field.target)): inspect.cleandoc(str(below.value.value))
        for owner in tree.body
        if isinstance(owner, ast.ClassDef)
        for field, below in pairwise(owner.body)
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr) and isinstance(below.value, ast.Constant)
    }


def one_of(what: str, words: tuple[str, ...], **synonyms: str) -> BeforeValidator:
    """Accept these words in any case, and name the nearest for any other."""

    def spelled(value: Any) -> str:
        word = value.strip().lower() if isinstance(value, str) else ""
        word = synonyms.get(word, word)
        if word not in words:
            raise ValueError(unknown(what, value, words))
        return word

    return BeforeValidator(spelled)
