"""Who is asking for a change."""

import os
from typing import NamedTuple

from gputop.formatting.text import clean


class User(NamedTuple):
    """An account on this host."""

    uid: int
    name: str


def caller() -> User:
    """The person behind this process. Under sudo, that is whoever ran sudo."""
    import pwd  # not on every system

    uid, behind_sudo = os.geteuid(), os.environ.get("SUDO_UID", "")
    if uid == 0 and behind_sudo.isdecimal():
        uid = int(behind_sudo)
    try:
        return User(uid, clean(pwd.getpwuid(uid).pw_name))
    except KeyError:
        return User(uid, str(uid))
