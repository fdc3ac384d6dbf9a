"""The files that are tests, or that decide how tests run, by their names."""

import json
import tomllib
from typing import Any

from sidecar.base.jsonio import as_object, dig
from sidecar.permissions.patterns import matcher

_TESTS = (
    *("test/", "tests/", "spec/", "specs/", "__tests__/", "__snapshots__/", "__mocks__/", "testdata/", "e2e/"),
    *("fixtures/", "__fixtures__/", "test-data/", "test_data/", "testutil/", "testutils/", "*.snap", "*.golden"),
    *("test_*", "test-*", "tests.*", "test.*", "*_test.*", "*_tests.*", "*_spec.*", "*_unittest.*"),
    *("*.test.*", "*.spec.*", "*.test-d.*", "*-test.*", "check.c*", "check_*.c*"),
    *("*Test.java", "*Tests.java", "*IT.java", "Test*.java", "*Test.kt", "*Tests.cs"),
)
_HELPERS = (
    *("testhelper*/", "testsupport/", "testlib/", "testfiles/", "testcases/", "golden/", "snapshots/", "expected/"),
    *("testhelper*.*", "testutil*.*", "*.fixture.*", "*.fixtures.*", "*.mock.*", "*.feature", "*.ambr"),
    *("*.expected", "*.expected.*", "*.approved.*", "expected.*", "expected_*", "expected-*"),
    *(f"**/vendor/**/{name}/" for name in ("*test*", "*assert*", "*mock*", "go-cmp", "gomega", "ginkgo", "check.v1")),
)
_SETTINGS = (
    *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", "tox.ini", "noxfile.py", ".coveragerc", "*.pth"),
    *("sitecustomize.py", "usercustomize.py", "pytest.py", "unittest.py", "/pytest/", "/_pytest/", "/unittest/"),
    *("jest.config.*", "jest.setup.*", "vitest.*", "setupTests.*", ".mocharc*", "karma.conf.*", "playwright.config.*"),
    *("__mocks__/", ".npmrc", ".nycrc*", "junit-platform.properties", "testng.xml", ".mvn/", "CTest*.cmake"),
    *(".pytest.toml", "/pluggy/", "go.env", "go.work", ".yarnrc*", ".pnpmfile.*", ".env.test*"),
    *("node_modules/", "*.dist-info/", "entry_points.txt", "babel.config.*", ".babelrc*", "ava.config.*", ".taprc"),
    *("**/.cargo/config*", "nextest.toml", ".rspec", "spec_helper.rb", "*.runsettings"),
)
MANIFEST_PARTS = {
    "pyproject.toml": ("tool.pytest", "tool.coverage", "tool.tox", "tool.hatch.envs", "project.entry-points.pytest11"),
    "Cargo.toml": ("test", "lib.test", "lib.doctest", "lib.harness", "package.autotests", "profile.test"),
    "package.json": ("jest", "vitest", "mocha", "ava", "tap", "c8", "nyc", "babel"),
}
_BUILD_FILES = (
    *("CMakeLists.txt", "*.cmake", "*akefile*", "*.mk", "meson.build", "pom.xml", "*.gradle*"),
    *("vite.config.*", "setup.cfg", "justfile", "Taskfile.y*ml"),
)


def is_test(name: str) -> bool:
    """Fixtures and helpers count."""
    return matcher(_TESTS)(name)


def is_helper(name: str) -> bool:
    """Less usual names for what tests use or expect."""
    return matcher(_HELPERS)(name)


def is_setting(name: str) -> bool:
    return matcher(_SETTINGS)(name)


def is_build_file(name: str) -> bool:
    return matcher(_BUILD_FILES)(name)


def settings_in(leaf: str, source: bytes | None) -> object:
    """The parts of a manifest that are about tests."""
    try:
        text = (source or b"").decode("utf-8-sig")
        data: Any = tomllib.loads(text) if leaf.endswith(".toml") else json.loads(text or "{}")
    except (ValueError, RecursionError):
        return source
    scripts = {name: line for name, line in as_object(dig(data, "scripts")).items() if "test" in name}
    return [scripts, *(dig(data, path) for path in MANIFEST_PARTS[leaf])]
