from sidecar import AcpPermissionPolicy


def test_an_empty_policy_rejects_everything():
    assert {AcpPermissionPolicy().decide(kind) for kind in ("read", "think", "other", None)} == {"reject"}


def test_a_policy_may_extend_a_shipped_one():
    policy = AcpPermissionPolicy(extends="read-only", by_kind={"Fetch": "ASK"})

    assert [policy.decide(kind) for kind in ("read", "fetch", "edit")] == ["allow", "ask", "reject"]
    assert [policy.matched_by(kind) for kind in ("read", "edit")] == ["kind", "default"]


def test_a_shipped_policy_keeps_its_sandbox_exception():
    review = AcpPermissionPolicy.named("review")

    assert (review.decide("execute"), review.decide("execute", sandboxed=True)) == ("ask", "allow")
