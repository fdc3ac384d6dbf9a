from sidecar.cli.commands import cli
from sidecar.cli.display import Display, cell_width
from sidecar.cli.options import SECTIONS
from sidecar.cli.tables import table

HEADINGS = ["VERDICT", "COST", "FOLDER", "TASK"]
ROWS = [["passed", "", "x" * 50, "合計を直す " * 20], ["failed", "", "y", "Short"]]


def test_a_pipe_gets_every_cell_whole_and_no_colour():
    shown = table(HEADINGS, ROWS, Display(), optional=("COST", "FOLDER"))

    assert all(cell.strip() in shown for cell in [*HEADINGS, *ROWS[0]]) and "\x1b" not in shown


def test_a_terminal_loses_empty_columns_and_then_those_without_room():
    for width, headings in ((160, ["VERDICT", "FOLDER", "TASK"]), (60, ["VERDICT", "TASK"])):
        for wraps in (True, False):
            lines = table(HEADINGS, ROWS, Display(width), optional=("COST", "FOLDER"), wraps=wraps).split("\n")

            assert lines[0].split() == headings and max(map(cell_width, lines)) <= width
            assert ("".join(lines).count("合計を直す") == 20) is wraps


def test_a_verdict_has_its_colour_and_an_agents_escape_is_text():
    shown = table(["VERDICT", "TASK"], [["failed", "\x1b[2J"]], Display(80, has_colour=True))

    assert shown.endswith("\x1b[31mfailed\x1b[0m   \\x1b[2J")


def test_the_help_has_every_command_in_one_section():
    listed = [name for names in SECTIONS.values() for name in names]

    assert sorted(listed) == sorted(name for name, command in cli.commands.items() if not command.hidden)
