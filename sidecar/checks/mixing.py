"""Files that hold both code and tests: one version's code with another's tests. No I/O."""

import json
import re
from collections.abc import Collection
from difflib import SequenceMatcher

from sidecar.base.jsonio import as_object
from sidecar.checks.patterns import MANIFEST_PARTS, is_build_file, settings_in
from sidecar.toolchains.project import json_object

_INLINE_TESTS = re.compile(
    rb"^(?:#\[cfg\(test\)\]\s+(?:#\[.*\]\s+)*(?:pub\S* )?mod \w+ \{|if \(import\.meta\.vitest\) \{)(?s:.*?)^\}\r?\n?",
    re.MULTILINE,
)
_TABLE = re.compile(rb"^(?=\[)", re.MULTILINE)
_OF_TESTS = re.compile(
    rb"test|surefire|failsafe|^check\s*:|^\.IGNORE|^(?:SHELL|MAKEFLAGS|\.SHELLFLAGS)\b", re.IGNORECASE
)
_LONGEST_BUILD_FILE = 5000
_INSTALL_SCRIPTS = ("preinstall", "install", "postinstall", "prepare")
_STAND_IN = re.compile(r"(?:file|link|npm|portal|patch):|[./]")
_GO_REPLACEMENT = re.compile(rb"^(?:replace)?[ \t]+(\S+)(?: v\S+)? +=> +([./].*)\n?", re.MULTILINE)
_CARGO_STAND_IN = re.compile(rb"^([\w-]+) *=.*\b(?:path|package) *=.*\n?", re.MULTILINE)


def is_mixed(name: str, *versions: bytes) -> bool:
    has_inline_tests = any(map(_INLINE_TESTS.search, versions))
    return name.rpartition("/")[2] in (*MANIFEST_PARTS, "go.mod") or is_build_file(name) or has_inline_tests


def without_tests(text: bytes) -> bytes:
    return _INLINE_TESTS.sub(b"", text)


def mixed(name: str, code: bytes, tests: bytes, words: Collection[str], sources: Collection[str]) -> bytes:
    """`words` are those of the check and its scripts. `sources` are the stems of code files that come or go."""
    leaf = name.rpartition("/")[2]
    if leaf == "package.json":
        return _package(code, tests, words)
    if leaf == "go.mod":
        return _go_module(code, tests)
    if leaf == "Cargo.toml":
        return _toml(leaf, _with_test_crates(code, tests), tests)
    if leaf in MANIFEST_PARTS:
        return _toml(leaf, code, tests)
    if is_build_file(name):
        return _build_file(code, tests, words, sources)
    blocks = _INLINE_TESTS.findall(tests)
    if blocks == _INLINE_TESTS.findall(code):
        return code
    left = iter(blocks)
    return _INLINE_TESTS.sub(lambda _: next(left, b""), code) + b"".join(b"\n" + block for block in left)


def _package(code: bytes, tests: bytes, words: Collection[str]) -> bytes:
    def is_behind_check(script: str) -> bool:
        return "test" in script or script in _INSTALL_SCRIPTS or re.sub("^(pre|post)", "", script) in words

    before = json_object(code)
    theirs = json_object(tests)
    if not (before and theirs):
        return code
    parts = MANIFEST_PARTS["package.json"]
    result = {key: value for key, value in before.items() if key not in parts}
    result |= {key: value for key, value in theirs.items() if key in parts}
    scripts = {name: line for name, line in as_object(before.get("scripts")).items() if not is_behind_check(name)}
    scripts |= {name: line for name, line in as_object(theirs.get("scripts")).items() if is_behind_check(name)}
    if scripts or "scripts" in before:
        result["scripts"] = scripts
    own_tools = as_object(before.get("devDependencies"))
    for tool, version in as_object(theirs.get("devDependencies")).items():
        if tool in own_tools and (_STAND_IN.match(str(version)) or _STAND_IN.match(str(own_tools[tool]))):
            result["devDependencies"] = result["devDependencies"] | {tool: version}
    if result == before:
        return code
    return json.dumps(result, indent=2).encode() + b"\n"


def _go_module(code: bytes, tests: bytes) -> bytes:
    """A `replace` can put a folder of the project behind a module that both versions require."""
    shared = set(_GO_REPLACEMENT.sub(b"", code).split()) & set(_GO_REPLACEMENT.sub(b"", tests).split())
    own = [each for each in _GO_REPLACEMENT.findall(code) if each[0] in shared]
    theirs = [each for each in _GO_REPLACEMENT.findall(tests) if each[0] in shared]
    if own == theirs:
        return code
    rest = _GO_REPLACEMENT.sub(lambda line: b"" if line[1] in shared else line[0], code)
    return rest + b"".join(b"\nreplace %s => %s\n" % each for each in theirs)


def _with_test_crates(code: bytes, tests: bytes) -> bytes:
    """Where a crate that only tests use has come to stand for another, the tests' own tables count."""

    def is_of_crates(table: bytes) -> bool:
        return table.startswith((b"[dev-dependencies", b"[patch."))

    own = b"".join(table for table in _TABLE.split(code) if is_of_crates(table))
    theirs = b"".join(table for table in _TABLE.split(tests) if is_of_crates(table))
    changed = {line[0]: line[1] for line in _CARGO_STAND_IN.finditer(own) if line[0] not in theirs}
    if _words_in([theirs]).isdisjoint(crate.decode() for crate in changed.values()):
        return code
    return b"\n".join([*(table for table in _TABLE.split(code) if not is_of_crates(table)), theirs])


def _toml(leaf: str, code: bytes, tests: bytes) -> bytes:
    def is_of_tests(table: bytes) -> bool:
        header = table.partition(b"]")[0].strip(b"[ ").decode(errors="replace")
        return table.startswith(b"[") and f"{header}.".startswith(tuple(f"{part}." for part in MANIFEST_PARTS[leaf]))

    wanted = settings_in(leaf, tests)
    if settings_in(leaf, code) == wanted:
        return code
    tables = [table for table in _TABLE.split(code) if not is_of_tests(table)]
    result = b"\n".join([*tables, *filter(is_of_tests, _TABLE.split(tests))])
    if settings_in(leaf, result) == wanted:
        return result
    return tests


def _build_file(code: bytes, tests: bytes, words: Collection[str], sources: Collection[str]) -> bytes:
    """Hunk by hunk. One that names a source file which comes or goes belongs to the code, wherever it is."""
    ours = code.splitlines(keepends=True)
    theirs = tests.splitlines(keepends=True)
    if len(ours) + len(theirs) > _LONGEST_BUILD_FILE:
        if _test_lines(ours, words) == _test_lines(theirs, words):
            return code
        return tests
    in_ours = _test_lines(ours, words)
    in_theirs = _test_lines(theirs, words)
    result = []
    for _, start, end, their_start, their_end in SequenceMatcher(None, ours, theirs, autojunk=False).get_opcodes():
        own = ours[start:end]
        other = theirs[their_start:their_end]
        is_of_tests = not (in_ours.isdisjoint(own) and in_theirs.isdisjoint(other))
        if is_of_tests and (_words_in(own) ^ _words_in(other)).isdisjoint(sources):
            result += other
        else:
            result += own
    return b"".join(result)


def _words_in(lines: Collection[bytes]) -> set[str]:
    return set(re.findall(r"[\w-]+", b"".join(lines).decode(errors="replace")))


def _test_lines(lines: list[bytes], words: Collection[str]) -> set[bytes]:
    """Those that speak of tests or lie in a rule or section that does, and those that set a variable of theirs."""
    found = set()
    is_inside = False
    is_in_section = False
    block_depth: int | None = None
    for line in filter(bytes.strip, lines):
        depth = len(line) - len(line.lstrip())
        if block_depth is None or depth <= block_depth:
            block_depth = depth if _OF_TESTS.search(line) else None
        if line.startswith(b"["):
            is_in_section = bool(_OF_TESTS.search(line))
        if not line[:1].isspace():
            target = re.match(rb"([\w-]+) *:(?!=)", line)
            is_inside = bool(_OF_TESTS.search(line) or (target and target[1].decode() in words))
        if is_inside or is_in_section or block_depth is not None:
            found.add(line)
    used = set(re.findall(rb"\$[({](\w+)", b"".join(found)))
    return found | {
        line for line in lines if (name := re.match(rb"(?:export +)?(\w+) *[:?+]?=", line)) and name[1] in used
    }
