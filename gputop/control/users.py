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
    uid, behind_sudo = os.geteuid(), os.environ.get("SUDO_UID", "")
    if uid == 0 and behind_sudo.isdecimal():
        uid = int(behind_sudo)
    return User(uid, user_name(uid))


def user_name(uid: int) -> str:
    """May block. For a UID with no entry, as in a container, the name is the number."""
    import pwd  # not on every system

    try:
        return clean(pwd.getpwuid(uid).pw_name)
    except KeyError:
        return str(uid)
