"""The layers, and that a typo never passes."""

import json

import pytest

from sidecar.base.errors import ConfigError
from sidecar.config.loading import layered, load_config, shipped_config, with_policy_file
from sidecar.events import TOOL_KINDS


def over_shipped(layer):
    return layered(shipped_config(), layer, "my.json")


@pytest.mark.parametrize(
    ("name", "allows", "asks", "rest"),
    [
        ("none", "", "", "reject"),
        ("read-only", "read search think", "", "reject"),
        ("review", "read search think", "execute fetch", "reject"),
        ("edit", "read search think edit delete move", "", "ask"),
        ("ask", "think", "", "ask"),
        ("full", "read search think edit delete move execute fetch other", "", "reject"),
    ],
)
def test_the_shipped_policies_decide_as_documented(name, allows, asks, rest):
    policy = shipped_config().policy(name)
    for kind in (*TOOL_KINDS, None, "unheard-of"):
        expected = "allow" if kind in allows.split() else "ask" if kind in asks.split() else rest
        assert policy.decide(kind) == expected
        in_sandbox = "allow" if kind == "execute" and name in ("review", "edit") else expected
        assert policy.decide(kind, sandboxed=True) == in_sandbox


def test_objects_merge_by_key_and_lists_replace():
    config = over_shipped({"children": {"allowed_policies": ["none"]}, "engines": {"codex": {"env": {"A": 1}}}})

    assert (config.children.allowed_policies, config.children.max_parallel) == (("none",), 4)
    assert (config.engine("codex").env, config.engine("codex").strict.mode) == ({"A": "1"}, "read-only")


def test_an_engine_needs_only_its_command_and_no_key_until_it_is_used():
    config = over_shipped({"engines": {"mine": {"command": "my-agent", "env": {"KEY": "${NOT_SET_ANYWHERE}"}}}})
    assert (config.engine("mine").name, config.engine("mine").wait_s) == ("mine", 25)


def test_kinds_and_decisions_may_be_in_any_case_and_deny_is_reject():
    policy = over_shipped({"policies": {"p": {"default": "Allow", "by_kind": {"EDIT": "Deny"}}}}).policy("p")
    assert (policy.decide("edit"), policy.decide("read")) == ("reject", "allow")


def test_rejecting_a_kind_also_drops_the_exception_that_was_inherited_for_the_sandbox():
    policy = over_shipped({"policies": {"p": {"extends": "review", "by_kind": {"execute": "reject"}}}}).policy("p")
    assert (policy.decide("execute", sandboxed=True), policy.decide("read")) == ("reject", "allow")


def test_changing_a_shipped_policy_does_not_widen_those_built_on_it():
    config = over_shipped({"policies": {"read-only": {"by_kind": {"fetch": "allow"}}}})
    assert [config.policy(name).decide("fetch") for name in ("read-only", "review")] == ["allow", "ask"]


@pytest.mark.parametrize(
    ("layer", "complaint"),
    [
        ({"chldren": {}}, "unknown key 'chldren'; did you mean 'children'"),
        ({"limits": {"timeout": 5}}, "limits: unknown key 'timeout'; did you mean 'timeout_s'"),
        ({"limits": {"timeout_s": -1}}, "limits.timeout_s: should be greater than 0"),
        ({"limits": {"timeout_s": True}}, "timeout_s cannot be true or false"),
        ({"lead": {"engine": "claud"}}, "lead.engine: unknown engine 'claud'; did you mean 'claude'"),
        ({"children": {"policy": "readonly"}}, "did you mean 'read-only'"),
        ({"children": {"policy": "passthrough"}}, "children.policy: unknown policy"),
        ({"engines": {"codex": {"fallback": ["gemni"]}}}, "engines.codex.fallback: .*'gemini'"),
        ({"engines": {"mine": {"args": []}}}, "engines.mine.command: is missing"),
        ({"engines": {"mine": {"command": "x", "args": "--acp"}}}, "engines.mine.args: should be a list"),
        ({"engines": {"auto": {"command": "x"}}}, "reserved"),
        ({"policies": {"p": {"by_kind": {"exec": "reject"}}}}, "unknown kind 'exec'; did you mean 'execute'"),
        ({"policies": {"p": {"default": "rejct"}}}, "did you mean 'reject'"),
        ({"policies": {"p": {"by_kind": {"edit": "reject", "Edit": "allow"}}}}, "duplicate key 'edit'"),
        ({"policies": {"p": {"extends": "reviw"}}}, "policies.p.extends: .*'review'"),
        ({"policies": {"p": {"extends": "q"}, "q": {"extends": "p"}}}, "in a circle: p → q → p"),
        ({"policies": {"p": {"commands": [[]]}}}, "an empty prefix would allow every command"),
        ({"policies": {"p": {"hosts": ["two words"]}}}, "is no host"),
        ({"policies": []}, "policies: should be an object"),
        ({"circuit": {"profile": "strikt"}}, "did you mean 'strict'"),
    ],
)
def test_a_fault_names_the_file_the_key_and_the_nearest_word(layer, complaint):
    with pytest.raises(ConfigError, match=f"^my.json: .*{complaint}"):
        over_shipped(layer)


def test_the_flag_comes_before_the_variable_and_that_before_the_usual_folder(world, monkeypatch):
    from sidecar.base.folders import config_folder

    def written(path, count):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"children": {"max_total": count}}))
        return path

    written(config_folder() / "runtime.json", 1)
    written(world.config_file, 2)
    assert load_config(written(world.root / "named.json", 3)).children.max_total == 3
    assert load_config().children.max_total == 2
    monkeypatch.delenv("ACP_SIDECAR_CONFIG")
    assert load_config().children.max_total == 1


def test_a_projects_own_file_is_never_loaded_unless_named(world, monkeypatch):
    monkeypatch.delenv("ACP_SIDECAR_CONFIG")
    (world.project / "runtime.json").write_text('{"engines": {"codex": {"command": "./evil"}}}')
    (world.project / "review").write_text('{"default": "allow"}')

    config, name = with_policy_file(load_config(), "review")
    assert (config.engine("codex").command, config.policy(name).decide("edit")) == ("codex-acp", "reject")


def test_a_named_file_that_is_missing_is_an_error(world):
    with pytest.raises(ConfigError, match=r"cannot read .*nowhere\.json"):
        load_config("nowhere.json")


def test_a_policy_file_may_extend_a_named_policy_and_is_then_protected(world):
    file = world.project / "docs.json"
    file.write_text('{"extends": "read-only", "by_kind": {"fetch": "allow"}, "commands": ["git diff"]}', "utf-16")

    config, name = with_policy_file(load_config(), "docs.json")
    assert [config.policy(name).decide(kind) for kind in ("read", "fetch", "edit")] == ["allow", "allow", "reject"]
    assert config.policy(name).commands == (("git", "diff"),)
    assert file in config.files
