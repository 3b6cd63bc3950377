import sys

import pytest

from gputop.errors import GputopError
from gputop.loading.extras import require


@pytest.mark.parametrize(
    ("mark", "command"), [("pyvenv.cfg", "pip install"), ("pipx_metadata.json", "pipx install --force")]
)
def test_the_advice_is_for_the_installer_that_was_used(tmp_path, monkeypatch, mark, command):
    (tmp_path / mark).touch()
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    with pytest.raises(GputopError) as raised:
        require("not_there", extra="html", needed_by="--html")
    assert str(raised.value) == f"--html needs not-there. In your clone of gputop, run: {command} '.[html]'"
