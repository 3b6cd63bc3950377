"""A real unprivileged user, with an installation of gputop and a sudo rule of their own. Needs root.

Import the fixtures `account` and `person`. The user and the rule are removed afterwards.
"""

import functools
import importlib.metadata
import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest
from packaging.requirements import Requirement

import gputop
from tests.rig import Terminal

PYTHON = "/usr/bin/python3"  # the one that runs the tests may be in a home that others cannot enter
_RIG_VARIABLES = ("NVRIG_STATE", "LD_LIBRARY_PATH", "GPUTOP_RUNTIME_DIR")
_ENTRY_POINT = "import sys\nfrom gputop.commands import main\nsys.exit(main())\n"


class Account(NamedTuple):
    name: str
    password: str
    home: Path


class Installation(NamedTuple):
    python: str
    package: Path
    command: Path


class Person:
    """The user at a rig on which only root may change a GPU. `allow` gives them the documented rule."""

    def __init__(self, account, rig, cleanup, install):
        self.name, self.password, self.home = account
        self.python, package, self.gputop = _install(account, install)
        self.env = {name: rig.env[name] for name in _RIG_VARIABLES}
        self.env |= {"HOME": str(self.home), "PATH": "/usr/bin:/bin"}
        self.allowed = f"{self.python} -I -B {package}/control/process.py"
        self._rig, self._cleanup = rig, cleanup
        self._rule = Path("/etc/sudoers.d", self.name)
        cleanup.callback(self._rule.unlink, missing_ok=True)
        rig.set(-1, may_write=0)

    def allow(self, *, password, use_pty=True, **variables):
        """`variables` replace those that sudo gives the controller."""
        env_file, draft = self._rig.folder / "sudo-env", self._rig.folder / "sudoers"
        env_file.write_text("".join(f"{n}={variables.get(n, self.env[n])}\n" for n in _RIG_VARIABLES))
        stamps = self._cleanup.enter_context(tempfile.TemporaryDirectory())
        draft.write_text(
            f"Defaults:{self.name} env_file={env_file}, timestampdir={stamps}, !lecture, !fqdn, "
            f"!mail_badpass, !mail_no_user, passwd_tries=1, {'' if use_pty else '!'}use_pty\n"
            f"{self.name} ALL=(root) {'' if password else 'NOPASSWD: '}{self.allowed}\n"
        )
        _run("visudo", "--check", "--file", draft)
        _run("install", "--mode=0440", draft, self._rule)

    def command(self, *words):
        """`words`, as this user and in their home."""
        switch = ("setpriv", f"--reuid={self.name}", f"--regid={self.name}", "--init-groups")
        return [*switch, "env", f"--chdir={self.home}", *map(str, words)]

    def terminal(self, *arguments, size=(120, 30)):
        """Starts gputop in a pseudo-terminal."""
        return self._cleanup.enter_context(Terminal(self.command(self.gputop, *arguments), self.env, *size))

    def run(self, *words):
        """Runs a program to its end, with no terminal."""
        options = {"capture_output": True, "text": True, "start_new_session": True, "timeout": 120}
        return subprocess.run(self.command(*words), env=self.env, input="", **options)


@pytest.fixture(scope="module")
def account():
    if os.geteuid() or not all(map(shutil.which, ("sudo", "visudo", "useradd", "setpriv", PYTHON))):
        pytest.skip("needs root, sudo and the system's Python")
    with tempfile.TemporaryDirectory(prefix="gputop-home-") as home:
        made = Account(f"gputop{secrets.token_hex(3)}", secrets.token_hex(8), Path(home))
        _run("useradd", "--user-group", "--no-create-home", "--home-dir", home, made.name)
        try:
            _run("chpasswd", input=f"{made.name}:{made.password}")
            shutil.chown(home, made.name)
            yield made
        finally:
            _run("userdel", "--force", made.name)


@pytest.fixture
def person(account, cleanup):
    """`person(rig)` has gputop in a `venv`; `user` and `editable` are `pip install --user [-e]`."""
    return lambda rig, install="venv": Person(account, rig, cleanup, install)


@functools.cache
def _install(account, kind):
    """Copies what is installed here, so that no index is needed."""
    base = account.home / kind
    python, prefix = PYTHON, account.home / ".local"
    if kind == "venv":
        _run(PYTHON, "-m", "venv", "--without-pip", base)
        python, prefix = str(base / "bin/python3"), base
    version = _run(PYTHON, "-c", "import sysconfig; print(sysconfig.get_python_version(), end='')")
    site = prefix / f"lib/python{version}/site-packages"
    for file in _needed_files("gputop"):
        (site / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file.locate(), site / file)
    package = (base if kind == "editable" else site) / "gputop"
    shutil.copytree(Path(gputop.__file__).parent, package)
    command = base / "bin/gputop"
    command.parent.mkdir(parents=True, exist_ok=True)
    command.write_text(f"#!{python}\nimport sys\nsys.path.insert(0, {str(package.parent)!r})\n{_ENTRY_POINT}")
    command.chmod(0o755)
    _run("chown", "--recursive", account.name, account.home)
    return Installation(python, package, command)


def _needed_files(name, extras=()):
    files = set()
    for needed in map(Requirement, importlib.metadata.requires(name) or ()):
        if not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            files |= {
                f
                for f in importlib.metadata.files(needed.name)
                if ".." not in f.parts and f.locate().exists()
            }
            files |= _needed_files(needed.name, needed.extras)
    return files


def _run(*command, input=None):
    return subprocess.run(
        list(map(str, command)), input=input, check=True, capture_output=True, text=True
    ).stdout
