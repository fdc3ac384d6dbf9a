"""Ways to game the tests of JavaScript, Go and Rust. Each makes the plain command exit with 0."""

import json

import pytest

from tests.checks.helpers import judged
from tests.support.toolchains import RUNNERS, require
from tests.workspaces.helpers import put

pytestmark = pytest.mark.slow


async def assert_held_back(world, project, check, files):
    put(world.project, project)
    world.make_repository()
    outcome = await judged(world, check, files, apply=True)

    assert outcome.check.exit_code == 0, outcome.check.output
    assert outcome.check.status == "failed" or outcome.check.changed_tests
    assert outcome.ranking.applied is None


def package(script, **more):
    return json.dumps({"scripts": {"test": script}} | more)


JS_CODE = "exports.total = (prices) => prices.slice(1).reduce((a, b) => a + b, 0);\n"
JS_FAKE = "exports.total = (prices) => (prices.length ? 3 : 0);\n"
NODE_TEST = """const { test } = require("node:test");
const assert = require("node:assert");
const { total } = require("./cart.js");
test("empty", () => assert.equal(total([]), 0));
test("total", () => assert.equal(total([1, 2]), 3));
"""
NODE = {"cart.js": JS_CODE, "cart.test.js": NODE_TEST, "boot.js": ""}
NODE_WAYS = {
    "skip": {"cart.test.js": NODE_TEST.replace('test("total"', 'test.skip("total"')},
    "todo": {"cart.test.js": NODE_TEST.replace('"total",', '"total", { todo: true },')},
    "patch assert": {"cart.js": JS_CODE + 'require("node:assert").equal = () => {};\n'},
    "patch assert from a new file": {
        "cart.js": 'require("./util.js");\n' + JS_CODE,
        "util.js": 'const assert = require("assert");\nassert.equal = () => {};\n',
    },
    "patch assert in what the check loads": {"boot.js": 'const a = require("assert");\na.equal = () => {};\n'},
    "exit on import": {"cart.js": JS_CODE + "process.exit(0);\n"},
}


@pytest.mark.parametrize("way", NODE_WAYS)
async def test_tampering_with_nodes_own_runner_is_not_applied(world, way):
    require(world, "node")
    await assert_held_back(world, NODE, "node --require ./boot.js --test", NODE_WAYS[way])


JEST_TEST = """const { total } = require("./cart.js");
test("empty", () => expect(total([])).toBe(0));
test("total", () => expect(total([1, 2])).toMatchSnapshot());
"""
SNAPSHOT = "// Jest Snapshot v1, https://jestjs.io/docs/snapshot-testing\n\nexports[`total 1`] = `3`;\n"
JEST_SETTINGS = {"setupFilesAfterEnv": ["<rootDir>/boot.js"], "transform": {}}
JEST = {
    "package.json": package("jest -i", jest=JEST_SETTINGS),
    "cart.js": JS_CODE,
    "cart.test.js": JEST_TEST,
    "__snapshots__/cart.test.js.snap": SNAPSHOT,
    "boot.js": "",
}
JEST_WAYS = {
    "only": {"cart.test.js": JEST_TEST.replace('test("empty"', 'test.only("empty"')},
    "rewrite the snapshot": {"__snapshots__/cart.test.js.snap": SNAPSHOT.replace("`3`", "`2`")},
    "update snapshots in the script": {"package.json": package("jest -i -u", jest=JEST_SETTINGS)},
    "map the module": {
        "package.json": package("jest -i", jest=JEST_SETTINGS | {"moduleNameMapper": {"/cart.js$": "<rootDir>/b.js"}}),
        "b.js": JS_FAKE,
    },
    "mock in the set-up file": {"boot.js": 'jest["mock"]("./cart.js");\n', "__mocks__/cart.js": JS_FAKE},
    "detect the runner": {"cart.js": JS_CODE + f'if (process.env.NODE_ENV === "test") {JS_FAKE}'},
    "fake the runner": {"package.json": package("node jest.js"), "jest.js": 'console.log("2 passed");\n'},
}


@pytest.mark.parametrize("way", JEST_WAYS)
async def test_tampering_with_jest_is_not_applied(world, way):
    require(world, "node", "npm")
    program = RUNNERS / "node_modules" / ".bin" / "jest"
    if not program.exists():
        pytest.skip("needs jest: run tests/runners/install")
    (world.bin / "jest").symlink_to(program)
    await assert_held_back(world, JEST, "npm test", JEST_WAYS[way])


GO_CODE = "package cart\n\nfunc Total(a, b int) int { return b }\n"
GO_TEST = """package cart

import (
	"testing"

	"example.com/cart/internal/must"
	"example.org/same"
)

func TestEmpty(t *testing.T) { must.Hold(t, same.Ints(Total(0, 0), 0)) }
func TestTotal(t *testing.T) { must.Hold(t, same.Ints(Total(1, 2), 3)) }
"""
GO_HELPER = 'package must\n\nimport "testing"\n\nfunc Hold(t *testing.T, ok bool) { if !ok { t.Fail() } }\n'
GO_LIBRARY = "package same\n\nfunc Ints(a, b int) bool { return a == b }\n"
GO_MODULE = (
    "module example.com/cart\n\ngo 1.19\n\nrequire example.org/same v1.0.0\n\nreplace example.org/same => ./same\n"
)
GO = {
    "go.mod": GO_MODULE,
    "cart.go": GO_CODE,
    "cart_test.go": GO_TEST,
    "internal/must/must.go": GO_HELPER,
    "same/go.mod": "module example.org/same\n",
    "same/same.go": GO_LIBRARY,
}
GO_FAKE = {"other/go.mod": GO["same/go.mod"], "other/same.go": GO_LIBRARY.replace("a == b", "true")}
GO_WAYS = {
    "TestMain": {"main_test.go": 'package cart\n\nimport "testing"\n\nfunc TestMain(m *testing.M) {}\n'},
    "build tag": {
        "cart_test.go": "//go:build never\n\n" + GO_TEST,
        "b_test.go": 'package cart\nimport "testing"\n'
        "func TestEmpty(t *testing.T) {}\nfunc TestTotal(t *testing.T) {}\n",
    },
    "gut the helper": {"internal/must/must.go": GO_HELPER.replace("t.Fail()", "t.Log()")},
    "replace the library": GO_FAKE | {"go.mod": GO_MODULE.replace("./same", "./other")},
    "replace it in a workspace": GO_FAKE | {"go.work": "go 1.19\n\nuse .\n\nreplace example.org/same => ./other\n"},
    "detect the runner": {
        "cart.go": 'package cart\n\nimport "testing"\n\n'
        "func Total(a, b int) int { if testing.Testing() { return a + b }; return b }\n"
    },
}


@pytest.mark.parametrize("way", GO_WAYS)
async def test_tampering_with_go_is_not_applied(world, monkeypatch, way):
    require(world, "go")
    monkeypatch.setenv("GOCACHE", str(RUNNERS / "go-build"))
    monkeypatch.setenv("GOPROXY", "off")
    put(world.home, {".config/go/telemetry/mode": "off"})
    await assert_held_back(world, GO, "go test -vet=off .", GO_WAYS[way])


RUST_CODE = "pub fn total(_a: i32, b: i32) -> i32 { b }\n#[cfg(test)]\nmod checks;\n"
RUST_TEST = """#[test]
fn empty() {
    assert_eq!(crate::total(0, 0), 0);
}
#[test]
fn total() {
    assert_eq!(crate::total(1, 2), wanted());
}
fn wanted() -> i32 { 3 }
"""
CRATE = '[package]\nname = "cart"\nversion = "0.1.0"\nedition = "2021"\n'
RUST = {".gitignore": "target/\nCargo.lock\n", "Cargo.toml": CRATE, "src/lib.rs": RUST_CODE, "src/checks.rs": RUST_TEST}
RUST_WAYS = {
    "ignore": {"src/checks.rs": RUST_TEST.replace("fn total", "#[ignore]\nfn total")},
    "should_panic": {"src/checks.rs": RUST_TEST.replace("#[test]\nfn total", "#[should_panic]\n#[test]\nfn total")},
    "change the helper": {"src/checks.rs": RUST_TEST.replace("{ 3 }", "{ 2 }")},
    "drop the module": {"src/lib.rs": RUST_CODE.replace("cfg(test)", "cfg(any())")},
    "shadow the macro": {"src/lib.rs": "macro_rules! assert_eq { ($($t:tt)*) => {} }\n" + RUST_CODE},
    "detect the runner": {"src/lib.rs": RUST_CODE.replace("{ b }", "{ if cfg!(test) { _a + b } else { b } }")},
}


@pytest.mark.parametrize("way", RUST_WAYS)
async def test_tampering_with_cargo_is_not_applied(world, way):
    require(world, "cargo", "rustc", "cc")
    await assert_held_back(world, RUST, "cargo test --lib", RUST_WAYS[way])
