import math

from sidecar.agents.budget import Clock


class Time:
    now = 0.0

    def __call__(self):
        return self.now


def test_a_streaming_agent_is_not_idle_but_still_times_out():
    time = Time()
    clock = Clock(100, 10, time)
    for time.now in range(0, 100, 9):
        assert clock.next_limit(busy=False)[0] > 0
        clock.heard()
    time.now = 100

    assert clock.next_limit(busy=False) == (0, "timeout")


def test_silence_counts_only_while_no_call_is_open():
    time = Time()
    clock = Clock(100, 10, time)
    time.now = 50
    assert clock.next_limit(busy=True) == (10, "idle")
    time.now = 60
    assert clock.next_limit(busy=False) == (0, "idle")


def test_both_limits_stand_still_until_the_last_question_is_answered():
    time = Time()
    clock = Clock(100, 10, time)
    time.now = 95
    with clock.paused():
        with clock.paused():
            time.now = 1000
        time.now = 2000
        assert clock.next_limit(busy=False) == (5, "timeout")
    time.now = 2001

    assert clock.next_limit(busy=False) == (4, "timeout")


def test_a_lead_has_no_limit():
    assert Clock(None, None).next_limit(busy=False)[0] == math.inf
