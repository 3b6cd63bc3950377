import sys
from importlib import metadata

import pytest

from gputop.errors import GputopError
from gputop.loading.extras import how_to_install, require

METADATA = """Name: gputop
Requires-Dist: psutil>=5.9.8
Requires-Dist: plotly>=6; extra == 'html'
Requires-Dist: plotly>=6; extra == 'test'
Requires-Dist: py-spy>=0.4.4; extra == 'stacks'
"""


@pytest.mark.parametrize(
    ("installer", "mark", "command"),
    [
        ("pip", "pyvenv.cfg", "'/my env/python' -m pip install"),
        ("uv", "pyvenv.cfg", "uv pip install --python '/my env/python'"),
        ("pip", "pipx_metadata.json", "pipx inject gputop-next"),
        ("uv", "pipx_metadata.json", "pipx inject gputop-next"),
    ],
)
def test_the_advice_is_for_the_installer_that_was_used(tmp_path, monkeypatch, installer, mark, command):
    prefix = tmp_path / "gputop-next"
    record = prefix / "gputop-9.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text(METADATA)
    (record / "INSTALLER").write_text(f"{installer}\n")
    (prefix / mark).touch()
    monkeypatch.syspath_prepend(prefix)
    monkeypatch.setattr(sys, "prefix", str(prefix))
    monkeypatch.setattr(sys, "executable", "/my env/python")
    with pytest.raises(GputopError) as raised:
        require("not_there", extra="html", needed_by="--html")
    assert str(raised.value) == f"--html needs not-there. Run: {command} 'plotly>=6'"


def test_a_checkout_that_is_not_installed_is_told_to_install_itself(monkeypatch):
    monkeypatch.setattr(metadata, "distributions", lambda name: [])
    assert how_to_install("html") == "In your clone of gputop, run: pip install '.[html]'"
