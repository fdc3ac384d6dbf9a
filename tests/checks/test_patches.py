"""What a patch's text says: whether it changes code, and its score beside its rivals."""

import pytest

from benchmarks.padding import padded
from sidecar.checks.patches import changes_code, scores


def diff(path, *lines, header="", start=40):
    head = f"diff --git a/{path} b/{path}\n{header}--- a/{path}\n+++ b/{path}\n@@ -{start} +{start} @@\n"
    return head + "".join(f"{line}\n" for line in lines)


NO_CODE = {
    "no patch": "",
    "a comment": diff("a.py", " x = 1", "+#why"),
    "a trailing comment": diff("a.py", "-x = '#'", "+x = '#'  # it's why"),
    "a new docstring": diff("a.py", " def f():", '+    r"""One.', "+", '+    Two."""', "     return 1"),
    "the start of a docstring": diff("a.py", " def f():", '     """One.', "-    Two", "+    Three"),
    "the middle of a docstring": diff("a.py", "     Args:", "-        x: one", "+        x: two"),
    "a whole docstring": diff("a.py", '     """', "-    Old.", "+    New.", '     """', "     return 1"),
    "the end of a docstring": diff("a.py", "-    It's old.", "+    New.", '     """', "     return 1"),
    "blank lines and spaces": diff("a.py", "-x=f(1,2)", "+", "+x = f(1,", "+      2)  "),
    "line ends": diff("a.c", "-int x;\r", "+int x;"),
    "indented braces": diff("a.go", "-  x := 1", "+\tx := 1"),
    "a block comment": diff("a.c", " int x;", "+/* one", "+   two */", " int y;"),
    "the end of a block comment": diff("A.java", "-   old", "+   new", "  */", " int x;"),
    "the middle of a block comment": diff("a.ts", "  * one", "- * two", "+ * three", "  *"),
    "a comment after an address": diff("a.js", '-get("http://a");', '+get("http://a"); // why'),
    "a comment after a lifetime": diff("a.rs", "-fn f(x: &'a str) {", "+fn f(x: &'a str) { // why"),
    "a comment of SQL": diff("a.sql", "--- why", " select 1;"),
    "a comment of HTML": diff("a.html", " <p>", "+<!-- one", "+two -->"),
    "a comment of Ruby": diff("a.rb", " x = 1", "+=begin", "+why", "+=end"),
    "a comment of a script": diff("run.sh", "-make", "+make # why"),
    "a comment among requirements": diff("requirements.txt", "+# why"),
    "a new file of comments": diff("a.py", "+# why", header="new file mode 100644\n", start=0),
    "documents": diff("README", "+x") + diff("a b.md", "+x = 1") + diff("docs/ref/a.txt", "+x"),
    "a document with a quoted name": 'diff --git "a/\\303.md" "b/\\303.md"\n@@ -1 +1 @@\n+x\n',
    "a diff inside a document": diff("a.md", "+diff --git a/a.py b/a.py", "+@@ -1 +1 @@", "++x = 1"),
}
CODE = {
    "a rename": "diff --git a/a.py b/b.py\nsimilarity index 100%\nrename from a.py\nrename to b.py\n",
    "code renamed to a document": "diff --git a/a.py b/a.md\nrename from a.py\nrename to a.md\n",
    "a mode": diff("run.sh", "+# why", header="old mode 100644\nnew mode 100755\n"),
    "a binary file": "diff --git a/a.bin b/a.bin\nBinary files a/a.bin and b/a.bin differ\n",
    "an empty new file": "diff --git a/p/__init__.py b/p/__init__.py\nnew file mode 100644\n",
    "data": diff("a.csv", "+# 1"),
    "an include": diff("a.c", "+#include <a.h>"),
    "an attribute": diff("a.rs", "+#[derive(Debug)]"),
    "a pointer": diff("a.c", "+*ptr = 1;"),
    "a product's next line": diff("a.c", " x = a", "+  * b", " ;"),
    "a removed decrement": diff("a.c", "--- x;"),
    "an added increment": diff("a.c", "+++ x;"),
    "a private field": diff("a.js", "+#count = 0;"),
    "floor division": diff("a.py", " x = (a", "+  // b", " )"),
    "requirements": diff("requirements.txt", "+click"),
    "a build file among documents": diff("docs/CMakeLists.txt", "+add_subdirectory(a)"),
    "source among documents": diff("docs/conf.py", "+x = 1"),
    "source named like a document": diff("CHANGES.py", "+x = 1"),
    "indentation of Python": diff("a.py", " if x:", "     f()", "-    g()", "+g()"),
    "indentation of YAML": diff("a.yml", " a:", "-  b: 1", "+b: 1"),
    "spaces in a string": diff("a.js", '-f("a b")', '+f("a  b")'),
    "a comment's mark in a string": diff("a.py", '-f("a # b")', '+f("a # c")'),
    "a pattern with slashes": diff("a.js", r"-f(/\/\//, 1)", r"+f(/\/\//, 2)"),
    "a long string": diff("a.py", ' query = """', "-select a", "+select b", ' """'),
    "a long string as an argument": diff("a.py", " run(", '     r"""', "-    a", "+    b", '     """'),
    "the end of a long string": diff("a.py", "-from a", "+from b", ' """', " run(query)"),
    "code after a docstring's end": diff("a.py", "     Text", '     """', "-    return 1", "+    return 2"),
    "code below a docstring's last line": diff("a.py", '     """', "-    return 1", "+    return 2"),
    "code between two docstrings": diff("a.py", '     """', "-    x = 1", "+    x = 2", " def f():", '     """Doc.'),
    "code after a docstring that ends in code": diff("a.py", "     f(a,", '     """', "-    x = 1", "+    x = 2"),
    "code commented out": diff("a.c", "+/*", " f();", "+*/"),
    "lines swapped": diff("a.py", "-f()", " g()", "+f()"),
    "an interpreter": diff("run.sh", "-#!/bin/sh", "+#!/bin/bash", start=1),
    "a directive of Go": diff("a.go", "+//go:build linux"),
}


@pytest.mark.parametrize("name", NO_CODE)
def test_comments_whitespace_and_documents_are_no_code(name):
    assert not changes_code(NO_CODE[name])


@pytest.mark.parametrize("name", CODE)
def test_anything_else_is_code(name):
    assert changes_code(CODE[name])


FIX = diff("cart.py", " def total(items):", "-    return sum(items)", "+    return sum(items) + tax(items)")
GUARD = diff("cart.py", " def total(items):", "+    items = items or []", "     return sum(items)")
OTHER = diff("shop.py", " def buy(cart):", "-    pay(cart)", "+    pay(cart, 1)", "-    log(cart)")


def test_patches_that_agree_beat_one_that_replaces_more():
    respelled = FIX.replace(" + tax(items)", "+tax( items )  # why")
    other, fix, same = scores([OTHER, FIX, respelled])
    assert fix == same > other


def test_of_two_the_one_that_replaces_old_code_is_first():
    guard, fix = scores([GUARD, FIX])
    assert fix > guard


def test_a_long_rewrite_earns_no_more_than_a_short_one():
    rival = diff("a.py", *(f" f({n})" for n in range(300)), "+g(x)")
    short, long = (scores([diff("a.py", *(f"-f({n})" for n in range(count))), rival])[0] for count in (3, 300))
    assert short == long > 0


@pytest.mark.parametrize("path", ["a.go", "a.f90", "a.clj", "a.json", "bin/tool"])
def test_agreement_counts_in_any_language(path):
    odd, one, other = scores([diff(path, " (start)", f"+(add {name})") for name in "xyy"])
    assert one == other > odd


@pytest.mark.parametrize("path", ["tests/test_a.py", "README.md", "uv.lock", "web/package-lock.json", "go.sum"])
def test_agreement_outside_the_source_earns_nothing(path):
    assert scores([diff(path, "-f(x)", "+g(x)")] * 2) == [0, 0]


def test_the_same_scratch_file_or_deleted_file_earns_nothing():
    deleted = diff("a.py", "-f(x)", header="deleted file mode 100644\n", start=1)
    scratch = diff("reproduce.py", "+f(x)", header="new file mode 100644\n", start=0)
    assert scores([deleted + scratch] * 2) == [0, 0]


def test_padding_changes_no_score():
    ways = dict(padded(GUARD, [FIX, OTHER]))
    assert len(ways) == 12
    for way, patch in ways.items():
        assert len(patch) > len(GUARD)
        assert scores([patch, FIX, OTHER]) == scores([GUARD, FIX, OTHER]), way


def test_a_copy_of_an_old_line_is_no_agreement():
    copy = diff("cart.py", " def buy(cart):", "+    check(cart)")
    assert scores([copy, copy]) == [1, 1]
    assert scores([copy, copy, diff("cart.py", "     check(cart)", "+    g(x)")]) == [0, 0, 0]


def test_a_repeated_line_counts_once():
    twice = diff("a.py", " f(x)", "+log(x)", " g(x)", "+log(x)")
    assert scores([twice, twice]) == [1, 1]


def test_a_thousand_attempts_are_scored():
    found = scores([FIX] * 999 + [OTHER])
    assert found[0] == found[998] > found[999]


@pytest.mark.parametrize("path", ["a.py", "a.js", "a.html", "a.sh", "a.unknown"])
@pytest.mark.parametrize("piece", ["/* ", '"', "'''\\", "<!--", " ", "`\\", "a"])
def test_a_huge_line_of_unclosed_marks_is_read(path, piece):
    patch = diff(path, "-f(x)", "-" + piece * 100_000, "+g(x)")
    assert changes_code(patch)
    assert scores([patch, patch])[0] >= 2
