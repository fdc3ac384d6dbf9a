"""Reading files as people save them: any usual encoding, and JSON with comments and trailing commas."""

import codecs
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from sidecar.base import folders
from sidecar.base.errors import ConfigError
from sidecar.base.jsonio import Json

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|(\Z))|[\xa0\ufeff\u200b]|\x1a\s*\Z", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[}}\]])")
_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_HINTS = {
    "\\": "write a backslash as \\\\, or use /",
    **dict.fromkeys("“”‘’'", 'use straight double quotes (")'),
    "#": "start a comment with //",
    "`": "remove the ``` lines that were copied with it",
}
_Model = TypeVar("_Model", bound=BaseModel)
_PLAIN_WORDS = {
    "missing": "is missing; add it",
    "string_type": "should be text, in double quotes",
    "float_parsing": "should be a plain number such as 2.5, with no unit",
    "int_parsing": "should be a whole number such as 4, with no unit",
    "tuple_type": "should be a list, in square brackets",
    "dict_type": "should be an object, in braces",
    "model_type": "should be an object, in braces",
}


def decode_text(data: bytes, source: object) -> str:
    encoding = next((name for bom, name in _BOMS if data.startswith(bom)), "utf-8-sig")
    if encoding == "utf-8-sig" and data[:2].count(0) == 1:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    encodings = [encoding]
    if encoding == "utf-8-sig":
        encodings.append("cp1252")  # Windows' "ANSI"
    for candidate in encodings:
        try:
            text = data.decode(candidate)
        except UnicodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise ConfigError(f"{source} is not text in an encoding that can be told; save it as UTF-8")


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot read {path}: {getattr(error, 'strerror', error)}; check the path") from None
    return decode_text(data, path)


def read_object(path: Path) -> Json:
    return parse_object(read_text(path), path)


def shipped_files(part: str) -> dict[str, Path]:
    """The shipped `engines` or `policies`, by name."""
    return {file.stem: file for file in sorted((folders.shipped() / part).glob("*.json"))}


def parse_object(text: str, source: object) -> Json:
    def blank(found: re.Match[str]) -> str:
        """Spaces keep the lines and columns of errors true. Strings stay, and so does a comment left open."""
        keep = found[1] is not None or found.lastindex == 2
        return found[0] if keep else re.sub(r"[^\n]", " ", found[0])

    def no_duplicates(pairs: list[tuple[str, Any]]) -> Json:
        result: Json = {}
        for key, value in pairs:
            if key in result:
                raise ValueError(f"duplicate key {key!r}; keep one of them")
            result[key] = value
        return result

    plain = _TRAILING_COMMA.sub(blank, _COMMENT.sub(blank, text))
    try:
        value = {}
        if plain.strip():
            value = json.loads(plain, object_pairs_hook=no_duplicates)
    except json.JSONDecodeError as error:
        hint = _HINTS.get(plain[error.pos : error.pos + 1], "correct the JSON there")
        raise ConfigError(f"{source}, line {error.lineno}, column {error.colno}: {error.msg}; {hint}") from None
    except ValueError as error:
        raise ConfigError(f"{source}: {error}") from None
    except RecursionError:
        raise ConfigError(f"{source} is nested too deeply to be a config file") from None
    if not isinstance(value, dict):
        raise ConfigError(f"{source} must hold one JSON object, in braces")
    value.pop("$schema", None)
    return value


def validated(model: type[_Model], data: Any, source: object) -> _Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(str(part) for part in fault["loc"] if part != "[key]")
        words = _PLAIN_WORDS.get(fault["type"], fault["msg"].removeprefix("Value error, ").removeprefix("Input "))
        raise ConfigError(f"{source}: {where}{': ' if where else ''}{words}") from None


def expand(text: str, variables: Mapping[str, str], where: str) -> str:
    """Fill in a leading `~`, `${VAR}` and `${VAR:-default}`. `$${VAR}` stands for itself."""

    def value(found: re.Match[str]) -> str:
        escaped, name, default = found.groups()
        if escaped:
            return found[0][1:]
        if default is None and name not in variables:
            raise ConfigError(f"{where} needs the variable {name}, which is not set; set it, or write ${{{name}:-}}")
        return variables.get(name) or _home(default or "", variables)

    return _VARIABLE.sub(value, _home(text, variables))


def variables_in(text: str) -> list[str]:
    return [name for escaped, name, _ in _VARIABLE.findall(text) if not escaped]


def _home(text: str, variables: Mapping[str, str]) -> str:
    if text == "~" or text.startswith(("~/", "~\\")):
        return (variables.get("HOME") or os.path.expanduser("~")) + text[1:]
    return text
