"""Code that looks for the test runner, and code that only seems to."""

import pytest

from sidecar.checks.tampering import reaches_in


@pytest.mark.parametrize(
    ("name", "text", "is_found"),
    [
        ("a.go", 'for _, a := range os.Args {\n\tif strings.HasPrefix(a, "-test.") {', True),
        ("a.go", 'func isGoTestFlag(flag string) bool { return strings.HasPrefix(flag, "-test.") }', False),
        ("a.js", 'const assert = require("assert");', False),
        ("a.py", "# PYTEST_CURRENT_TEST", False),
    ],
)
def test_only_a_look_at_the_running_process_counts(name, text, is_found):
    assert reaches_in(name, b"", text.encode()) == is_found
