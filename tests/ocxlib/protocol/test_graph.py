from hypothesis import given
from hypothesis import strategies as st

from ocxlib.protocol.graph import next_runs

NEEDS = {"a": [], "b": [], "c": ["a", "b"], "d": ["c"]}


def test_a_run_is_ready_once_all_its_needs_have_passed():
    assert next_runs(NEEDS, {}).ready == ["a", "b"]
    assert next_runs(NEEDS, {"a": True, "b": None}).ready == []
    assert next_runs(NEEDS, {"a": True, "b": True}).ready == ["c"]


def test_a_failure_skips_all_that_follows_and_the_rest_still_ends():
    coming = next_runs(NEEDS, {"a": False, "b": None})
    assert coming.skipped == {"c": "a", "d": "c"}
    assert not coming.is_over


@given(st.data(), st.integers(1, 8))
def test_in_any_order_each_is_asked_for_once_or_skipped(data, count):
    needs = {name: data.draw(st.sets(st.sampled_from(range(name)))) if name else set() for name in range(count)}
    passed = {}
    while not (coming := next_runs(needs, passed)).is_over:
        name = data.draw(st.sampled_from(coming.ready + coming.open))
        assert all(passed[need] for need in needs[name])
        passed[name] = data.draw(st.booleans()) if name in passed else None
    assert sorted([*passed, *coming.skipped]) == list(needs)
