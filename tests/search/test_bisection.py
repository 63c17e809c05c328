from hypothesis import given, settings
from hypothesis import strategies as st

from lossbisect.search.bisection import Boundary, Known, next_move
from lossbisect.search.segments import split
from lossbisect.search.subsets import Culprits, smallest_cause

seeded = settings(derandomize=True, database=None, max_examples=300, deadline=None)


def search(history, suspects=()):
    """`history` holds each candidate's behaviour, or None. Gives the boundaries and those run."""
    seen, tried = Known(), set()
    while (move := next_move(len(history), seen, suspects)).compare:
        a, b = move.compare
        tried |= {a, b}
        if history[b] is None:
            seen = seen.with_untestable(b)
        else:
            seen = seen.with_relation((a, b), "agree" if history[a] == history[b] else "differ")
    return move.found, tried


def stretches(behaviours):
    runs = st.lists(st.tuples(behaviours, st.integers(1, 40)), max_size=8)
    return runs.map(lambda found: [value for value, length in found for _ in range(length)])


@seeded
@given(
    stretches(st.sampled_from([0, 1, 2, 3, None])), st.integers(0, 3), st.sets(st.integers(0, 99))
)
def test_every_boundary_is_a_real_change_and_they_lead_to_the_bad_end(middle, last, suspects):
    history = [0, *middle, last]
    found, tried = search(history, suspects)
    behaviour = history[0]
    for boundary in found:
        assert history[boundary.last_good] == behaviour
        assert history[boundary.first_bad] not in (behaviour, None)
        assert all(history[index] is None for index in tried.intersection(boundary.untested))
        behaviour = history[boundary.first_bad]
    assert behaviour == last


@seeded
@given(st.lists(st.integers(1, 60), min_size=1, max_size=6))
def test_finds_every_change_when_none_is_undone(lengths):
    history = [behaviour for behaviour, length in enumerate(lengths) for _ in range(length)]
    changes = [n for n in range(1, len(history)) if history[n] != history[n - 1]]
    assert list(search(history)[0]) == [Boundary(n - 1, n) for n in changes]


@seeded
@given(st.integers(1, 500), st.integers(1, 500), st.integers(0, 1000), st.integers(1, 900))
def test_one_untestable_stretch_costs_logarithmic_time_and_hides_only_itself(good, bad, at, length):
    history = [0] * good + [1] * bad
    at = 1 + at % (len(history) - 1)
    history[at:at] = [None] * length
    (boundary,), tried = search(history)
    assert len(tried) <= 5 * len(history).bit_length()
    assert len(boundary.untested) == (length if at == good else 0)


def test_a_right_suspect_settles_it_in_two_runs():
    assert search([0] * 700 + [1] * 300, suspects=[700])[1] == {0, 699, 700, 999}


def test_gives_the_range_once_several_candidates_are_lost_in_noise():
    seen = Known({(0, 99): "differ"})
    while (move := next_move(100, seen)).compare:
        seen = seen.with_relation(move.compare, "unsure")
    assert (move.found, len(seen.relations)) == ((Boundary(0, 99),), 4)


@seeded
@given(st.permutations(range(30)), st.integers(1, 3))
def test_finds_exactly_the_factors_that_are_needed_together(order, count):
    guilty = {str(number) for number in order[:count]}
    culprits = smallest_cause([str(number) for number in range(30)], guilty.issubset)
    assert (set(culprits.needed), culprits.enabling) == (guilty, ())


def test_factors_that_crash_apart_are_left_undecided():
    def diverges(taken):
        return None if ("b" in taken) != ("c" in taken) else "c" in taken

    culprits = smallest_cause("abcd", diverges)
    assert (culprits.needed, culprits.enabling) == ((), ("b", "c"))


def test_a_factor_that_only_lets_the_guilty_one_run_is_not_guilty():
    def diverges(taken):
        return None if "d" in taken and "b" not in taken else "d" in taken

    assert smallest_cause("abcde", diverges) == Culprits(("d",), ("b",))


@seeded
@given(st.integers(10, 200), st.integers(2, 30))
def test_segments_share_a_release_that_runs_on_both_stacks(count, reach):
    def runs_on(release, stack):
        return abs(release - stack) <= reach

    found = split((0, 0), (count, count), runs_on, lambda release: release)
    assert (found[0].first, found[-1].last) == (0, count)
    assert [one.last for one in found[:-1]] == [one.first for one in found[1:]]
    assert all(runs_on(end, one.stack) for one in found for end in (one.first, one.last))
