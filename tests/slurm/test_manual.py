"""A new Slurm snippet in the manual needs a place in test_real_slurm.py."""

from tests.slurm.cluster import snippet, snippets
from tests.slurm.test_real_slurm import DOCUMENTED


def test_every_snippet_is_one_that_runs_under_the_real_slurm():
    assert set(snippets()) == set(map(snippet, DOCUMENTED))
