import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.analysis.neighbours import others_affected
from gputop.control.settings import nearest, stepped
from gputop.model import Gpu, Process


@given(st.sets(st.integers(0, 3000), min_size=1).map(sorted), st.integers(-100, 3100))
def test_no_step_is_nearer_than_the_nearest(steps, value):
    assert abs(nearest(steps, value) - value) == min(abs(step - value) for step in steps)


def test_stepping_stops_at_the_ends():
    assert [stepped((300, 315, 330), 314, by) for by in (-5, -1, 0, 1, 5)] == [300, 300, 315, 330, 330]


def test_every_other_owner_is_named_and_an_unknown_one_counts():
    users = ["me", "ann", "ann", None, "ann", "bob"]
    processes = tuple(
        Process(4190000 + n, user=user, command="/bin/python a.py") for n, user in enumerate(users)
    )
    (sentence,) = others_affected([Gpu(3, processes=processes, processes_listed=True)], "me")
    assert sentence.startswith("GPU 3 runs ann's python a.py (PID 4190001)")
    assert "an unknown user's" in sentence and sentence.endswith("2 more processes of ann, bob.")


def test_a_list_that_cannot_be_read_proves_nothing():
    assert others_affected([Gpu(0)], "me") and not others_affected([Gpu(0, processes_listed=True)], "me")


@pytest.mark.parametrize(
    ("used_mib", "listed_mib", "asks"),
    [
        (1200, [], False),
        (1201, [], True),
        (31200, [20000, 10000], False),
        (60000, [20000, 10000], True),
        (60000, [100, None], False),
        (None, [], False),
    ],
)
def test_memory_that_no_listed_process_explains_is_an_unknown_users(used_mib, listed_mib, asks):
    mine = tuple(Process(pid, user="me", memory_mib=mib) for pid, mib in enumerate(listed_mib, 1))
    gpu = Gpu(0, memory_used_mib=used_mib, processes=mine, processes_listed=True)
    assert ["an unknown user" in sentence for sentence in others_affected([gpu], "me")] == [True] * asks
