"""User names. A lookup may go to a directory server, and may never return."""

import contextlib
import functools
import pwd

from gputop.formatting.text import clean
from gputop.sources.local.threads import Crew, Errands


class Users:
    def __init__(self, crew: Crew) -> None:
        self.errands = Errands(crew, "users")
        self.names: dict[int | None, str] = {}

    def look_up(self, uid: int) -> None:
        """Until the answer comes, and for a user with no entry, the name is the number."""
        if uid not in self.names:
            self.names[uid] = str(uid)
            self.errands.add([functools.partial(self._fetch, uid)])

    def _fetch(self, uid: int) -> None:
        with contextlib.suppress(KeyError, OSError):
            self.names[uid] = clean(pwd.getpwuid(uid).pw_name) or str(uid)
