"""A schema for an answer: reading it, and finding the value in what a child has said."""

import json
import math
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio

from sidecar.base import awake
from sidecar.base.errors import ConfigError
from sidecar.base.jsonio import Json
from sidecar.base.text import one_line, whole
from sidecar.config.reading import parse_object, read_text

_DEEPEST = 100
_FITTING_S = 30
_FENCED = re.compile(r"^ *```[\w ]*\r?\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
_DRAFTS = {
    "draft-03/schema": "http://json-schema.org/draft-03/schema#",
    "draft-04/schema": "http://json-schema.org/draft-04/schema#",
    "draft-06/schema": "http://json-schema.org/draft-06/schema#",
    "draft-07/schema": "http://json-schema.org/draft-07/schema#",
    "draft/2019-09/schema": "https://json-schema.org/draft/2019-09/schema",
    "draft/2020-12/schema": "https://json-schema.org/draft/2020-12/schema",
    "schema": "https://json-schema.org/draft/2020-12/schema",
}


def schema_from(given: Json | str, cwd: Path, *, may_read: bool) -> Json:
    """`given` is a schema, its text or its file. Raises ConfigError unless it is valid and stands alone. It blocks."""
    source = "schema"
    schema = given
    if isinstance(given, str):
        if not given.lstrip().startswith("{"):
            if not may_read:
                raise ConfigError("schema: give the JSON Schema itself, as an object")
            source = str(cwd / os.path.expanduser(given))
            given = read_text(Path(source))
        schema = parse_object(given, source)
        with suppress(ValueError):
            schema = json.loads(given)  # with its `$schema`
    try:
        plain: Json = _plain(schema)
    except ValueError as error:
        raise ConfigError(f"{source} {error}; correct it") from None
    if not plain:
        raise ConfigError(f'{source} is empty; write a JSON Schema, such as {{"type": "object"}}')
    _check(plain, source)
    return plain


def _settle_draft(schema: Json, source: str) -> None:
    """Spell its `$schema` as the validator knows it, which would take any other for the newest draft."""
    if "$schema" not in schema:
        return
    address = one_line(str(schema["$schema"]), 200)
    found = re.fullmatch(r"https?://json-schema\.org/(.*?)#?", address)
    if not found or found[1] not in _DRAFTS:
        raise ConfigError(
            f"{source}: $schema {address} is not the address of a known draft; "
            f"write {_DRAFTS['schema']} or that of an earlier one, or leave it out"
        )
    schema["$schema"] = _DRAFTS[found[1]]


def _check(schema: Json, source: str) -> None:
    from jsonschema import Draft202012Validator, FormatChecker, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012
    from regress import RegressError

    from sidecar.brief.validator import compiled

    formats = FormatChecker(())

    @formats.checks("regex", raises=RegressError)
    def is_pattern(value: object) -> bool:
        return not isinstance(value, str) or bool(compiled(value))

    def follow(resource: Resource[Any], resolver: Any) -> None:
        resolver = resolver.in_subresource(resource)
        if isinstance(resource.contents, dict):
            _settle_draft(resource.contents, source)
            for key in ("$ref", "$dynamicRef"):
                if isinstance(target := resource.contents.get(key), str):
                    try:
                        resolver.lookup(target)
                    except (Unresolvable, ValueError, TypeError):
                        raise ConfigError(
                            f"{source}: {key} {one_line(target, 200)} is not in the schema, and nothing is fetched; "
                            "put that part under $defs"
                        ) from None
        for each in resource.subresources():
            follow(each, resolver)

    _settle_draft(schema, source)
    try:
        draft: Any = validator_for(schema, default=Draft202012Validator)  # its protocol lacks the next argument
        draft.check_schema(schema, format_checker=formats)
        root = Resource.from_contents(schema, DRAFT202012)
        follow(root, Registry().resolver_with_root(root))
    except ConfigError:
        raise
    except (SchemaError, ValueError, RecursionError) as error:
        if isinstance(error, SchemaError):
            cause = f"at {error.json_path}, {error.message}"
            if error.validator == "format":
                cause += f" in ECMAScript's dialect ({error.cause})"
        else:
            cause = str(error)
        raise ConfigError(f"{source} is no valid JSON Schema: {one_line(cause, 400)}; correct it") from None


def value_in(answer: str) -> Any:
    """The whole answer, its last code block, or what ends it after some prose. Raises ValueError with the cause."""
    text = answer.strip()
    blocks = _FENCED.findall(answer)
    opening = re.search(r"(?:^|(?<=: ))[{\[]", text, re.MULTILINE)
    cause = ""
    candidates = [text]
    if opening:
        candidates.append(text[opening.start() :])
    for candidate in (*candidates, *blocks[-1:]):
        try:
            return _plain(json.loads(candidate))
        except (ValueError, RecursionError) as error:
            cause = str(error)
    raise ValueError(f"it is not one JSON value ({cause})")


def _plain(value: Any, depth: int = 0) -> Any:
    """As it can be stored and sent."""
    if depth > _DEEPEST:
        raise ValueError(f"is nested more than {_DEEPEST} deep")
    if isinstance(value, dict):
        return {whole(str(key)): _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    if not isinstance(value, str | int | float | None) or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError(f"holds {one_line(repr(value), 60)}, which JSON has not")
    return whole(value) if isinstance(value, str) else value


async def misfits(schema: Json, value: Any) -> list[str]:
    program = [sys.executable, "-P", str(Path(__file__).with_name("validator.py"))]
    with awake.move_on_after(_FITTING_S):
        done = await anyio.run_process(program, input=json.dumps([schema, value]).encode(), check=False)
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        if done.returncode:
            return [f"it could not be validated ({cause[:300]})"]
        return list(json.loads(done.stdout))
    return [f"it could not be validated within {_FITTING_S} s"]
