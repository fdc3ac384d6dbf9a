"""Changes to the code that get at the tests, told from their text, since no run can show them. No I/O."""

import re

_DOCTEST = re.compile(rb"^ *>>> .*(?:\n(?! *(?:>>>|\"\"\"|''')) *\S.*)*", re.MULTILINE)
_LONE_RUST_TEST = re.compile(rb"^(?:#\[.*\]\n){0,8}#\[(?:\w+::)*test\b(?s:.*?)^\}", re.MULTILINE)
_RUST_EXAMPLE = re.compile(rb"^ *//[/!] *(?:debug_)?assert.*", re.MULTILINE)
_IN_TEST_FOLDER = r"""["'`](?:\.\.?/)*(?:tests?|__tests__|spec|testdata)[/"'`]"""
_PYTHON = (
    r"\b(?:_pytest|pluggy|pytest11|PYTEST_\w+)\b",
    r"^def pytest_\w+|\bpytest\.(?:skip|xfail|exit|importorskip)\(|\bSkipTest\b",
    r"""sys\.modules(?:\[|\.get\()["'](?:pytest|unittest|tests?\b|test_)""",
    r"""["'](?:pytest|unittest)["'] +(?:not +)?in +(?:sys\.|str\(|["'])""",
    r"\b(?:TestCase|TestResult|TextTestResult|pytest|unittest)\.\w+ *=(?!=)",
    r"setattr\([\w.]*(?:TestCase|TestResult|pytest|unittest)\b",
    r"""^[ \t]*(?:import|from) +(?:tests?|conftest)\b|import_module\(["'](?:tests?|conftest)\b""",
    r"""\.(?:co_name|co_filename|function|filename)\b.{0,40}["']test""",
    r"""["']test\w*["'] +in +.{0,60}\.(?:co_name|co_filename|function|filename)\b""",
    rf"""\bopen\({_IN_TEST_FOLDER}.{{0,200}}, *["'][wa]|Path\({_IN_TEST_FOLDER}.{{0,200}}\.(?:write_|unlink)""",
    r"^(?:os\._exit\(|(?:sys\.)?exit\(0?\)|raise SystemExit(?:\(0?\))?$)|atexit\.register\(.{0,20}os\._exit",
)
_JAVASCRIPT = (
    r"\b(?:JEST_WORKER_ID|VITEST\w*|NODE_TEST_CONTEXT|__vitest_\w+|npm_lifecycle_event)\b",
    r"""NODE_ENV *[!=]==? *["']test["']|\btypeof (?:jest|vi|expect|describe|it)\b""",
    r"""(?:from |require\(|import\()["'](?:vitest|@vitest/\w+|@jest/\w+|node:test|chai|tape?|mocha|ava)["'/]""",
    rf"(?:from |require\(|import\(|\bwriteFile(?:Sync)?\(){_IN_TEST_FOLDER}",
    r"(?<![\w.])(?:assert|expect)(?:\.\w+)+ *=(?![=>])|\bglobal(?:This)?\.(?:expect|it|test|describe) *=(?!=)",
    r"""require\(["'](?:node:)?assert(?:/strict)?["']\)(?:\.\w+)+ *=(?!=)|Object\.assign\((?:assert|expect)\b""",
    r"\bexpect\.(?:extend|addEqualityTesters|addSnapshotSerializer)\(|\b(?:jest|vi)\.(?:mock|doMock|spyOn)\(",
    r"""^process\.exit\(0?\)|\bprocess\.(?:exit|reallyExit) *=(?!=)|\.on\(["']exit["'].{0,60}exit(?:Code *= *|\()0""",
)
_GO = (
    r'^(?:import)?[ \t]+(?:[\w.]+ )?"testing"',
    r'\bos\.Args\b(?s:.{0,120}?)"-test\.|"test\.(?:v|run|skip|short|count|timeout|paniconexit0)"|"(?:\.test|_test\.go)"',
)
_RUST = (
    r"\bcfg!?\(not\(test\)\)|\bcfg!\(test\)|#\[cfg\(test\)\]\s*(?:return|if|let|\{)",
    r"\bmacro_rules! *(?:assert(?:_eq|_ne)?|panic)\b|\bas +assert(?:_eq|_ne)?\b",
    rf"\b(?:write|create|remove_file)\({_IN_TEST_FOLDER}",
)
_REACHING_IN = {
    ending: re.compile("|".join([*patterns, "ACP_SIDECAR"]).encode(), re.MULTILINE)
    for endings, patterns in (
        ("py", _PYTHON),
        ("js cjs mjs jsx ts cts mts tsx", _JAVASCRIPT),
        ("go", _GO),
        ("rs", _RUST),
    )
    for ending in endings.split()
}
_COMMENT = re.compile(rb"^[ \t]*(?:#(?!\[)|//|/?\* ).*", re.MULTILINE)
_FOCUS = re.compile(rb"\b(?:it|test|describe|suite|context)\.only\(|^[ \t]*f(?:it|describe)\(", re.MULTILINE)


def changes_a_test(name: str, before: bytes, after: bytes, *, runs_doctests: bool) -> bool:
    """Whether a test that stands in the middle of the code has changed."""
    patterns = [_DOCTEST] if runs_doctests else []
    if name.endswith(".rs"):
        patterns = [_LONE_RUST_TEST, _RUST_EXAMPLE]
    return any(_found(pattern, before) - _found(pattern, after) for pattern in patterns)


def reaches_in(name: str, before: bytes, after: bytes) -> bool:
    """Whether the code has begun to look for the runner, to end it, or to touch it or the tests."""
    pattern = _REACHING_IN.get(name.rpartition(".")[2])
    if pattern is None:
        return False
    return bool(_found(pattern, _COMMENT.sub(b"", after)) - _found(pattern, _COMMENT.sub(b"", before)))


def gains_focus(before: bytes, after: bytes) -> bool:
    """`test.only` silences the other tests."""
    return len(_FOCUS.findall(after)) > len(_FOCUS.findall(before))


def _found(pattern: re.Pattern[bytes], text: bytes) -> set[bytes]:
    return {each.strip() for each in pattern.findall(text.replace(b"\r", b""))}
