"""Checks the keys that config.toml moves."""

from collections.abc import Mapping

from textual.keys import Keys

from gputop.config import check_choice
from gputop.errors import UsageError
from gputop.ui import keys
from gputop.ui.keys import Key

_NAMED = {key.value for key in Keys} | {"comma"}
_OF_ONE_SCREEN = (
    *(*keys.SETTINGS_FORM, *keys.COLUMN_LIST, *keys.SIGNAL_QUESTION, *keys.CLOCK_DIALOG),
    *(keys.CONFIRM, keys.LOOK_AGAIN, keys.LOOK_WITH_SUDO),
)
_OF_REPLAYS = (*keys.TIMELINE, *keys.REPLAY)
_NOT_OF_REPLAYS = (keys.PAUSE, keys.TAG, keys.OPEN_NODE)


def check_keymap(keymap: Mapping[str, str]) -> None:
    """Raises UsageError for an action or a key that does not exist, or for a key that is taken."""
    check_choice(keymap, [name for name, key in keys.DECLARED.items() if not key.fixed])
    for name, listed in keymap.items():
        key = keys.DECLARED[name]
        for pressed in listed.split(","):
            if pressed in ("escape", "ctrl+c") or not (len(pressed) == 1 or pressed in _NAMED):
                raise UsageError(f"{name} cannot have the key {pressed!r}. Write one like x, f3 or ctrl+x.")
            if holder := _holder(pressed, key, keymap):
                advice = "Choose another" if holder.fixed else f"Give {holder.name} another"
                raise UsageError(f"{name} cannot have the key {pressed!r}: {holder.name} has it. {advice}.")


def _holder(pressed: str, key: Key, keymap: Mapping[str, str]) -> Key | None:
    """Another action that `pressed` would run on the same screen, unless both have it by default."""
    for other in keys.DECLARED.values():
        has_it = pressed in keymap.get(other.name, other.keys).split(",")
        as_usual = all(pressed in one.keys.split(",") for one in (key, other))
        if has_it and not as_usual and other is not key and _meet(key, other):
            return other
    return None


def _meet(key: Key, other: Key) -> bool:
    pair = {key, other}
    if other in _OF_ONE_SCREEN or pair == {keys.DETAILS, keys.OPEN_NODE}:
        return False
    return pair.isdisjoint(_OF_REPLAYS) or pair.isdisjoint(_NOT_OF_REPLAYS)
