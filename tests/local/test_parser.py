import shlex

import pytest

from sidecar.local.parser import NotSteps, parse
from sidecar.local.steps import Call, Delegate, Read, Recall, Repeat, Run, Say, Search, Step, Write

AWKWARD = """python -c 'print("a"); print(1)'; echo it's"""


@pytest.mark.parametrize(
    ("task", "steps"),
    [
        ("```\r\n- READ a\r\n\r\n2. Say: hi;;\r\n* recall\r\n```", [Read("a"), Say("hi"), Recall()]),
        ("say don't; say it's fine", [Say("don't"), Say("it's fine")]),
        ('read "a b.txt"; read C:\\new', [Read("a b.txt"), Read("C:\\new")]),
        ("search 'a; b' src; search x", [Search("a; b", "src"), Search("x", ".")]),
        ("run ls *; say hi!", [Run("ls *"), Say("hi!")]),
        (
            r'write a one\ntwo; write b "x;\\n\"y\""; write c ""',
            [Write("a", "one\ntwo"), Write("b", 'x;\\n"y"'), Write("c", "")],
        ),
        ('run "a; b"; run echo "c; d" | cat; run "a b" "c"', [Run("a; b"), Run('echo "c; d" | cat'), Run('"a b" "c"')]),
        (f"run {shlex.quote(AWKWARD)}", [Run(AWKWARD)]),
        ('call send {"message":"a; b"}; call children', [Call("send", {"message": "a; b"}), Call("children", {})]),
        ("repeat 2 'say a; say b'", [Repeat(2, [Say("a"), Say("b")])]),
        ("repeat forever read a; repeat read a", [Repeat(None, [Read("a")])] * 2),
        ("delegate read a", [Delegate({"task": "read a", "engine": "local"})]),
        ('delegate "read a; say b"', [Delegate({"task": "read a; say b", "engine": "local"})]),
        ("delegate --fork codex fix it", [Delegate({"task": "fix it", "engine": "codex", "context": "fork"})]),
        (
            "delegate -e run --policy=edit --worktree --timeout 1.5 fix it",
            [Delegate({"task": "fix it", "engine": "run", "policy": "edit", "worktree": True, "timeout_s": 1.5})],
        ),
    ],
)
def test_steps_are_read_as_people_write_them(task: str, steps: list[Step]) -> None:
    assert repr(parse(task)) == repr(steps)  # As tuples, Read("a") and Say("a") are equal.


@pytest.mark.parametrize(
    "task",
    [
        "",
        "Read the file and summarise it",
        "write a",
        "run",
        "recall everything",
        "call x {",
        "call x [1]",
        'call x {"a": NaN}',
        "delegate codex",
        "delegate --frok say a",
        "delegate --timeout soon say a",
        "repeat 3",
        "repeat 0 say a",
        "repeat " * 2000 + "say a",
    ],
    ids=lambda task: task[:30],
)
def test_anything_else_is_refused(task: str) -> None:
    with pytest.raises(NotSteps):
        parse(task)
