"""Sets of completion indexes."""

from hypothesis import given
from hypothesis import strategies as st

from dispatcher.jobs import indexes
from tests.simulation.controllers import indexes_in

sets = st.sets(st.integers(0, 20))


def written(numbers):
    return indexes.union(",".join(map(str, sorted(numbers))))


@given(sets, sets, sets, st.integers(0, 25))
def test_they_are_joined_as_sets_are(first, second, without, below):
    joined = indexes.union(written(first), written(second), without=written(without), below=below)
    assert indexes_in(joined) == {each for each in (first | second) - without if each < below}
    assert indexes.count(joined) == len(indexes_in(joined))


def test_they_are_written_as_kubernetes_writes_them_and_never_expanded():
    assert indexes.union("0,1", "3-5,7", "6") == "0,1,3-7"
    assert indexes.union("0-1999999999", without="5") == "0-4,6-1999999999"
