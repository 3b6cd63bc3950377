"""What sudo and sudo-rs say when they refuse, from a script that stands in for them."""

import os

import pytest

from gputop.control.client.connection import ControllerConnection
from gputop.control.settings import Refusal


@pytest.mark.parametrize(
    ("said", "cause", "words"),
    [
        ("sudo: a password is required", "password", "needs a password"),
        ("sudo-rs: interactive authentication is required", "password", "needs a password"),
        ("sudo: 3 incorrect password attempts", "failed", "sudo refused: 3 incorrect"),
        ("sudo-rs: Maximum 3 incorrect authentication attempts", "failed", "sudo refused: Maximum 3"),
        ("sudo-rs: I'm sorry ml. I'm afraid I can't do that", "failed", "An administrator can allow"),
    ],
)
def test_each_refusal_gets_its_own_remedy(tmp_path, monkeypatch, said, cause, words):
    (sudo := tmp_path / "sudo").write_text(f'#!/bin/sh\necho "{said}" >&2\nexit 1\n')
    sudo.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(Refusal, match=words) as refusal:
        ControllerConnection(sudo=True, prompt=False)
    assert refusal.value.cause == cause
