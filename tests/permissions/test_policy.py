"""No merging, nesting or description of a call gives more than the policy does."""

from pathlib import Path

from hypothesis import example, given, settings
from hypothesis import strategies as st

from sidecar.events import TOOL_KINDS
from sidecar.permissions.fence import Fence
from sidecar.permissions.judge import Action, judge
from sidecar.permissions.policy import STRICTNESS, Policy, can_write, extended, within

FENCE = Fence((Path("/project"),))
KINDS = ["read", "edit", "execute", "other"]
decisions = st.sampled_from(list(STRICTNESS))
tables = st.dictionaries(st.sampled_from(KINDS), decisions, max_size=3)
fields = {"default": decisions, "by_kind": tables, "when_sandboxed": tables}
fields["commands"] = st.lists(st.sampled_from(["git", "git diff"]), max_size=1)
policies = st.fixed_dictionaries({}, optional=fields).map(Policy.model_validate)
actions = st.builds(
    Action,
    st.lists(st.sampled_from([*KINDS, "unknown"]), max_size=3).map(tuple),
    st.lists(st.sampled_from(["file", "../file", ".git/config"]), max_size=2).map(tuple),
    st.sampled_from([None, {"command": "git diff"}, {"command": "git push"}]),
)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
EVERY_CASE = [(kind, sandboxed) for kind in (*TOOL_KINDS, None) for sandboxed in (False, True)]


def strictness(policy, action, sandboxed):
    return STRICTNESS[judge(action, policy, FENCE, sandboxed=sandboxed).decision]


@seeded
@given(policies, policies)
def test_an_extension_decides_what_it_names_and_leaves_the_rest(base, over):
    both = extended(base, over)
    for kind, sandboxed in EVERY_CASE:
        if over.matched_by(kind, sandboxed=sandboxed) == "kind":
            source = over
        else:
            defaults = "default" in over.model_fields_set and base.matched_by(kind, sandboxed=sandboxed) == "default"
            source = over if defaults else base
        assert both.decide(kind, sandboxed=sandboxed) == source.decide(kind, sandboxed=sandboxed)
    assert extended(base, Policy()) == base


@seeded
@given(policies, policies)
@example(Policy(default="allow", when_sandboxed={"execute": "reject"}), Policy(commands=["git"]))
def test_a_policy_within_another_allows_no_call_that_the_other_does_not(outer, change):
    inner = extended(outer, change)
    assert within(outer, outer)
    if within(inner, outer):
        for kind, sandboxed in EVERY_CASE:
            for command in ("git diff", "git push"):
                action = Action((kind,) if kind else (), raw_input={"command": command})
                assert strictness(inner, action, sandboxed) >= strictness(outer, action, sandboxed)
        assert can_write(inner, sandboxed=True) <= can_write(outer, sandboxed=True)


def test_another_host_or_no_sandbox_is_not_within():
    assert not within(Policy(hosts=["example.org"]), Policy())
    assert not within(Policy(sandbox="off"), Policy())


@seeded
@given(policies, actions, st.booleans())
def test_a_call_is_allowed_only_if_each_of_its_kinds_and_paths_is(policy, action, sandboxed):
    if strictness(policy, action, sandboxed) == 0:
        for kind in action.kinds or (None,):
            by_command = kind == "execute" and policy.commands and action.raw_input
            assert by_command or policy.decide(kind, sandboxed=sandboxed) == "allow"
        assert "../file" not in action.paths
        assert not ("edit" in action.kinds and ".git/config" in action.paths)
    assert strictness(Policy(), action, sandboxed) == STRICTNESS["reject"]
