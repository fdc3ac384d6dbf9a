"""Arguments as models send them."""

import pytest
from pydantic import NonNegativeInt

from sidecar.base.errors import SidecarError
from sidecar.base.settings import Settings
from sidecar.brief.request import DelegateRequest
from sidecar.tools.arguments import understood
from sidecar.tools.catalogue import Apply, Send, Wait
from tests.pool.helpers import leading


class Options(Settings):
    retries: NonNegativeInt | None = None
    engines: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    shape: dict[str, str] | None = None


@pytest.mark.parametrize("filler", ["", " ", 0, None, False, [], {}, "null"])
def test_a_filler_in_every_optional_argument_changes_nothing(filler):
    given = understood(DelegateRequest, dict.fromkeys(DelegateRequest.model_fields, filler) | {"task": "Hi"})

    kept = {name: value for name, value in given.items() if name != "task"}
    assert DelegateRequest.model_validate(given).timeout_s is None
    assert set(kept.values()) <= {0} and not kept.keys() & {"engine", "timeout_s", "add_dir", "context"}


@pytest.mark.parametrize(
    ("model", "sent", "meant"),
    [
        (Options, {"retries": 0, "engines": 0, "protect": [""]}, {"retries": 0}),
        (Options, {"retries": False, "unheard_of": ""}, {}),
        (Options, {"engines": "a:m, b", "protect": "*.{c,h}"}, {"engines": ["a:m", "b"], "protect": ["*.{c,h}"]}),
        (Options, {"engines": '["a"]', "protect": "[ab].py"}, {"engines": ["a"], "protect": ["[ab].py"]}),
        (Options, {"shape": '{"type": "object"}'}, {"shape": {"type": "object"}}),
        (DelegateRequest, {"from": 0.1, "tries": 0, "retries": 0}, {"from_": "0.1", "retries": 0}),
        (Wait, {"childId": 0.1, "timeoutS": 0}, {"child_ids": ["0.1"], "timeout_s": 0}),
        (Wait, {"child_ids": "[0.1, 0.2]"}, {"child_ids": ["0.1", "0.2"]}),
        (Send, {"id": "0.1", "prompt": "null"}, {"child_id": "0.1", "message": "null"}),
        (Send, {"childId": "0.1", "child_id": "0.2"}, {"childId": "0.1", "child_id": "0.2"}),
        (Apply, {"child_id": 0.2, "paths": "a b.py", "branch": ""}, {"child_id": "0.2", "paths": ["a b.py"]}),
    ],
)
def test_what_is_plainly_meant_is_understood(model, sent, meant):
    assert understood(model, sent) == meant


@pytest.mark.slow
async def test_an_id_sent_as_a_number_serves_until_it_could_mean_two_children(world):
    async with leading(world) as lead:
        await lead.delegate(task="Hi", timeout_s=0, engine="", background="false")
        assert (await lead.result(childId=0.1))["childId"] == "0.1"
        for _ in range(9):
            await lead.delegate(task="Hi")
        with pytest.raises(SidecarError, match="as a string"):
            await lead.result(child_id=0.10)
