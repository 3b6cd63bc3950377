"""`gputop.mlte` inside the real MLTE, which `make system-test` installs in an environment of its own."""

import subprocess
import textwrap
from pathlib import Path

import pytest

from tests.helpers import python

MLTE_PYTHON = Path(__file__).parents[2] / ".venv-mlte" / "bin" / "python"
PRELUDE = """
import subprocess
from gputop.mlte import NvidiaGPUPowerUtilization
from mlte.measurement.power import NvidiaGPUPowerStatistics
from mlte.measurement.units import Quantity, Units

JOB = ["sleep", "3"]
"""


@pytest.fixture
def with_mlte(machine, tmp_path):
    """Runs a script, which makes its own assertions, beside an idle GPU at 72 W and a busy one at 616 W."""
    if not MLTE_PYTHON.exists():
        pytest.skip("needs `make .venv-mlte/ready`")
    rig = machine("h100", "h100")
    rig.load(1, "train")

    def run(script):
        command = [MLTE_PYTHON, "-c", PRELUDE + textwrap.dedent(script)]
        result = subprocess.run(command, env=rig.env, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr

    return run


def test_without_mlte_the_import_says_how_to_install_it():
    said = python(None, "import sys; sys.modules['mlte'] = None; import gputop.mlte").stderr
    assert "ImportError: gputop.mlte needs mlte" in said and " 'mlte" in said


@pytest.mark.system
def test_evaluating_units_validators_and_failures(with_mlte):
    with_mlte("""
        from mlte.measurement.process_measurement_group import ProcessMeasurementGroup

        power = NvidiaGPUPowerUtilization("power", gpu_ids=[0, 1])
        stats = power.evaluate(JOB, unit=Units.kilowatt, poll_interval=0.1)
        assert type(stats) is NvidiaGPUPowerStatistics is power.output()
        figures = [round(figure.magnitude, 3) for figure in (stats.min, stats.avg, stats.max)]
        assert figures == [0.072, 0.344, 0.616]
        assert NvidiaGPUPowerStatistics.max_utilization_less_than(700).validate(stats)
        assert not NvidiaGPUPowerStatistics.average_utilization_less_than(300).validate(stats)

        power.evaluate_async(subprocess.Popen(JOB).pid)  # a child that is never reaped has ended too
        assert power.wait_for_output(0.1).max == Quantity(616, Units.watt)

        group = ProcessMeasurementGroup()
        for gpu in (0, 1):
            group.add(NvidiaGPUPowerUtilization(f"gpu{gpu}", gpu_ids=gpu))
        assert [round(stats.avg.magnitude) for stats in group.evaluate(JOB).values()] == [72, 616]

        try:
            NvidiaGPUPowerUtilization("power", gpu_ids=9).evaluate(JOB)
        except RuntimeError as error:
            assert "there is no GPU 9" in str(error)
        else:
            raise AssertionError("it measured a GPU that is not there")
    """)


@pytest.mark.system
def test_a_saved_suite_measures_its_own_gpu_and_its_evidence_is_saved(with_mlte):
    with_mlte("""
        import os
        from mlte.session import set_context, set_store
        from mlte.suite.test_case import TestCase
        from mlte.suite.test_suite import TestSuite

        set_store(f"local://{os.getcwd()}")
        set_context("model", "1")
        validator = NvidiaGPUPowerStatistics.max_utilization_less_than(600)
        measurement = NvidiaGPUPowerUtilization(gpu_ids=1)
        case = TestCase("power", "Stay cool", [], validator=validator, measurement=measurement)
        TestSuite(test_cases=[case]).save(parents=True)

        loaded = TestSuite.load().test_cases["power"]
        assert type(loaded.measurement) is NvidiaGPUPowerUtilization
        stats = loaded.measure(JOB)
        stats.save(force=True)
        assert NvidiaGPUPowerStatistics.load(stats.identifier).max == Quantity(616, Units.watt)
        assert not loaded.validate(stats)
    """)
