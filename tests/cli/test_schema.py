"""The schema accepts what the loader accepts, and refuses the typos that it refuses."""

import json

import pytest
from jsonschema import Draft202012Validator

from sidecar.base import folders
from sidecar.base.errors import ConfigError
from sidecar.cli.schema import runtime_schema
from sidecar.config.loading import layered, shipped_config
from sidecar.config.reading import read_object

TOP = folders.shipped()
SCHEMA = runtime_schema()


def test_the_committed_schema_is_current():
    Draft202012Validator.check_schema(SCHEMA)
    committed = json.loads((TOP / "runtime.schema.json").read_text())

    assert committed == SCHEMA, "run: .venv/bin/acp-sidecar schema > runtime.schema.json"


def test_the_shipped_files_are_valid():
    parts = {
        part: {file.stem: read_object(file) for file in (TOP / part).glob("*.json")} for part in ("engines", "policies")
    }

    Draft202012Validator(SCHEMA).validate(json.loads((TOP / "runtime.json").read_text()) | parts)


@pytest.mark.parametrize(
    "layer",
    [
        {},
        {"children": {"max_parallel": "2"}, "limits": {"idle_s": "${IDLE_S:-20}", "max_tool_calls": None}},
        {"circuit": {"profile": "Strict"}},
        {"projects": {"~/shop": {"children": {"worktree_setup": "npm ci"}}, "${SRC:-/src}/a": {}}},
        {"engines": {"mine": {"command": "a"}}, "projects": {"/shop": {"engines": {"mine": {"model": "small"}}}}},
        {
            "engines": {
                "codex": {"model": "small"},
                "mine": {"command": "a", "args": [1], "env": {"A": True, "B": None}},
            }
        },
        {"policies": {"p": {"default": "Deny", "by_kind": {"READ": " allow"}, "commands": ["git diff", ["ls"]]}}},
    ],
)
def test_both_accept(layer):
    layered(shipped_config(), layer, "test")
    Draft202012Validator(SCHEMA).validate(layer)


@pytest.mark.parametrize(
    "layer",
    [
        {"limit": {}},
        {"projects": {"shop": {}}},
        {"projects": {"/shop": {"projects": {}}}},
        {"projects": {"/shop": {"children": {"worktree_set_up": "npm ci"}}}},
        {"children": {"max_parallel": 0}},
        {"limits": {"idle_s": "5 min"}},
        {"engines": {"mine": {"args": []}}},
        {"engines": {"codex": {"login": {"key": []}}}},
        {"policies": {"p": {"by_kind": {"write": "allow"}}}},
        {"policies": {"p": {"by_kind": {"read": "allowed"}}}},
        {"policies": {"p": {"commands": [[]]}}},
    ],
)
def test_both_refuse(layer):
    with pytest.raises(ConfigError):
        layered(shipped_config(), layer, "test")
    assert not Draft202012Validator(SCHEMA).is_valid(layer)
