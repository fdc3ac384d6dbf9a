"""The docs' examples of a config load, and their reference pages leave nothing out."""

import re
import textwrap

import click
import pytest
from jsonschema import Draft202012Validator

from sidecar.base import folders
from sidecar.cli.commands import cli
from sidecar.cli.schema import runtime_schema
from sidecar.config.loading import layered, shipped_config
from sidecar.config.reading import parse_object

TOP = folders.shipped()
SCHEMA = runtime_schema()
EXAMPLES = {
    f"{page.name}-{number}": textwrap.dedent(text)
    for page in [TOP / "README.md", *sorted((TOP / "docs").glob("*.md"))]
    for number, text in enumerate(re.findall(r"```jsonc\n(.*?)```", page.read_text("utf-8"), re.DOTALL), 1)
}


def words_in(page):
    return set(re.findall(r"[\w-]+", (TOP / "docs" / page).read_text("utf-8")))


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_loads_and_fits_the_schema(name):
    layer = parse_object(EXAMPLES[name], name)

    layered(shipped_config(), layer, name)
    Draft202012Validator(SCHEMA).validate(layer)


@pytest.mark.parametrize(
    ("page", "models"),
    [
        ("configuration.md", ["LeadSettings", "ChildSettings", "Limits"]),
        ("circuit.md", ["CircuitSettings"]),
        ("policies.md", ["Policy"]),
        ("engines.md", ["AcpEngineSpec", "Login", "Strict", "ToolsSetup", "McpMark", "Dialect", "Footprint"]),
        ("engines.md", ["Provider", "Rules", "Source", "Program"]),
    ],
)
def test_every_key_is_documented(page, models):
    assert {key for model in models for key in SCHEMA["$defs"][model]["properties"]} - words_in(page) == set()


def test_every_command_and_flag_is_documented():
    options = [
        each
        for command in cli.commands.values()
        for each in command.get_params(click.Context(command))
        if isinstance(each, click.Option)
    ]

    assert {*cli.commands, *(flag for option in options for flag in option.opts)} - words_in("cli.md") == set()
