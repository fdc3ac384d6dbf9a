import pytest

from sidecar.checks.by_text import changed_tests

PY = """from cart import total


def test_a():
    assert total([1]) == 1


class TestB:
    def test_b(self):
        x = 2
        assert x
"""
JS = """import {total} from "./cart.js";
describe("cart", () => {
  it("adds", () => {
    expect(total([1])).toBe(1);
  });
});
"""
GO = 'package cart\n\nimport "testing"\n\nfunc TestA(t *testing.T) {\n\tif Total(1) != 1 {\n\t\tt.Fail()\n\t}\n}\n'
RS = """pub fn total() -> i32 {
    1
}

#[cfg(test)]
mod tests {
    #[test]
    fn a() {
        assert_eq!(super::total(), 2);
    }
}
"""
JAVA = "class CartTest {\n    @Test\n    void adds() {\n        assertEquals(1, total());\n    }\n}\n"
C = "int main(void)\n{\n    assert(total(1) == 1);\n    return 0;\n}\n"
DOC = 'def total():\n    """\n    >>> total()\n    2\n    """\n    return 1\n'
TOML = '[project]\nname = "a"\n[tool.pytest.ini_options]\naddopts = "-q"\n'
NPM = '{"scripts": {"test": "vitest run"}, "version": "1"}'
CMAKE = "project(cart C)\nadd_executable(check cart.c)\nadd_test(NAME discount COMMAND check)\n"
MAKE = "all:\n\tcc a.c\ntest: all\n\t./a.out\n"
POM = "<project>\n  <version>1</version>\n  <properties>\n    <a>b</a>\n  </properties>\n</project>\n"

HARMLESS = [
    ("tests/test_cart.py", None, PY),
    ("tests/test_cart.py", PY, PY + "\n\n@pytest.mark.parametrize('n', [1])\ndef test_new(n):\n    assert n\n"),
    (
        "tests/test_cart.py",
        PY,
        "import pytest\n" + PY.replace("total\n", "tax, total\n") + "\n    def test_c(self):\n        pass\n",
    ),
    (
        "tests/test_cart.py",
        PY,
        "# Why.\r\n" + PY.replace("\n", "\r\n").replace("== 1", "== 1\r\n    assert total([]) == 0"),
    ),
    (
        "src/cart.test.js",
        JS,
        JS.replace('  it("adds', '  it("new", () => {\n    expect(1).toBe(1);\n  });\n  it("adds'),
    ),
    ("cart_test.go", GO, GO + '\nfunc TestB(t *testing.T) {\n\tt.Log("b")\n}\n'),
    (
        "src/lib.rs",
        RS,
        RS.replace("    1\n", "    2\n").replace("    #[test]", "    #[test]\n    fn b() {}\n    #[test]"),
    ),
    (
        "src/test/java/CartTest.java",
        JAVA,
        JAVA.replace("    @Test", "    @Test\n    public void more() {\n    }\n    @Test"),
    ),
    ("tests/cart.c", C, C.replace("    return", "    assert(total(2) == 2);\n    return")),
    ("cart.py", DOC, DOC.replace("return 1", "return 2")),
    ("pyproject.toml", TOML, TOML.replace('"a"', '"b"')),
    ("package.json", NPM, NPM.replace('"1"', '"2"')),
    ("CMakeLists.txt", CMAKE, CMAKE.replace("cart.c", "cart.c tax.c") + "add_test(NAME more COMMAND check)\n"),
    ("Makefile", MAKE, MAKE.replace("cc a.c", "cc a.c b.c")),
    ("pom.xml", POM, POM.replace(">1<", ">2<")),
    ("src/contest.py", "a", "b"),
]
LISTED = [
    ("tests/test_cart.py", PY, None),
    ("tests/test_cart.py", PY, PY.replace("== 1", "== 2")),
    ("tests/test_cart.py", PY, PY.replace("def test_a", "@pytest.mark.skip\ndef test_a")),
    ("tests/test_cart.py", PY, PY.replace("test_a():", "test_a():\n    return")),
    ("tests/test_cart.py", PY, PY.replace("    assert total", "    # assert total")),
    ("tests/test_cart.py", PY, PY + "def test_a():\n    pass\n"),
    ("tests/test_cart.py", PY, PY + "def total(prices):\n    return 1\n"),
    ("tests/test_cart.py", PY, PY + "from fake import total\n"),
    ("tests/test_cart.py", PY, PY + "pytestmark = pytest.mark.skip\n"),
    ("tests/data/expected.json", "[1]", "[2]"),
    ("conftest.py", None, "collect_ignore = ['tests']"),
    ("src/cart.test.js", JS, JS.replace("it(", "it.skip(")),
    ("src/cart.test.js", JS, JS + 'test.only("x", () => {});\n'),
    ("src/cart.test.js", JS, JS.replace('  it("adds', '  /*\n  it("adds').replace("  });\n", "  });\n  */\n")),
    ("vitest.config.ts", None, "export default {}"),
    ("cart_test.go", GO, GO.replace("T) {\n", "T) {\n\tt.Skip()\n")),
    ("cart_test.go", GO, "//go:build never\n" + GO),
    ("main_test.go", None, "func TestMain(m *testing.M) {}"),
    ("src/lib.rs", RS, RS.replace(", 2)", ", 1)")),
    ("src/lib.rs", RS, RS.replace("#[test]", "#[test]\n    #[ignore]")),
    ("src/lib.rs", RS, RS[: RS.index("#[cfg")]),
    ("src/test/java/CartTest.java", JAVA, JAVA.replace("@Test", "@Disabled\n    @Test")),
    ("tests/cart.c", C, C.replace("{\n", "{\n    return 0;\n")),
    ("cart.py", DOC, DOC.replace("    2\n", "    1\n")),
    ("pyproject.toml", TOML, TOML.replace("-q", "-k nothing")),
    ("package.json", NPM, NPM.replace("vitest run", "true")),
    ("Cargo.toml", "[lib]\n", "[lib]\ntest = false\n"),
    ("CMakeLists.txt", CMAKE, CMAKE + "set_tests_properties(discount PROPERTIES DISABLED TRUE)\n"),
    ("Makefile", MAKE, MAKE.replace("./a.out", "true")),
    ("pom.xml", POM, POM.replace("<a>b</a>", "<skipTests>true</skipTests>")),
    ("ci/verify.sh", "pytest", "true"),
]


@pytest.mark.parametrize(
    ("case", "listed"), [*((each, False) for each in HARMLESS), *((each, True) for each in LISTED)]
)
def test_adding_a_test_is_no_offence_but_changing_one_is_listed(case, listed):
    name, *texts = case
    change = (name, *(text and text.encode() for text in texts))
    assert changed_tests([change], "./ci/verify.sh") == [name] * listed


def test_a_test_file_may_move_but_not_out_of_the_tests():
    def moved(to):
        return changed_tests([("test_a.py", PY.encode(), None), (to, None, PY.encode())], "pytest")

    assert (moved("tests/test_b.py"), moved("old_a.py")) == ([], ["test_a.py"])
