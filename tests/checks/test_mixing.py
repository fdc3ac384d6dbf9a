"""Which parts of a manifest or a build file are put back with the user's tests."""

import json
import tomllib

from sidecar.checks.mixing import mixed


def with_users_tests(name, attempts, users):
    return mixed(name, attempts.encode(), users.encode(), (), ()).decode()


def test_a_stand_in_for_a_tool_is_put_back_and_an_upgrade_is_not():
    users = {"devDependencies": {"chai": "^4", "jest": "^29"}}
    attempts = {"devDependencies": {"chai": "file:./chai", "jest": "^30"}, "scripts": {"postinstall": "sh patch.sh"}}
    result = json.loads(with_users_tests("package.json", json.dumps(attempts), json.dumps(users)))

    assert result == {"devDependencies": {"chai": "^4", "jest": "^30"}, "scripts": {}}


def test_a_stand_in_for_a_crate_of_the_tests_is_put_back():
    users = '[dependencies]\na = "1"\n[dev-dependencies]\nsame = "1"\n'
    attempts = users.replace('a = "1"', 'a = "2"') + '[patch.crates-io]\nsame = { path = "same" }\n'
    result = tomllib.loads(with_users_tests("Cargo.toml", attempts, users))

    assert result == {"dependencies": {"a": "2"}, "dev-dependencies": {"same": "1"}}


def test_a_new_go_module_keeps_its_replacement():
    users = "module a\n"
    attempts = users + "require b v1.0.0\nreplace b => ./b\n"

    assert with_users_tests("go.mod", attempts, users) == attempts


def test_all_that_lies_in_vites_block_for_tests_is_put_back():
    users = "export default {\n  base: '/',\n  root: '.',\n  test: {\n    globals: true,\n  },\n}\n"
    code = users.replace("'/'", "'/shop'")

    assert with_users_tests("vite.config.js", code.replace("true,", "true,\n    setupFiles: 'a.js',"), users) == code
