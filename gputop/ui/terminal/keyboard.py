"""Turns what the terminal sends into keys, clicks and pastes.

Textual's parser folds Esc into the key after it, so Esc and Enter arrive as a bare Enter, and it reads
escape sequences inside a paste as keys. So it is given only one whole key at a time.
`XTermParser` is private to Textual.
"""

import re
from collections.abc import Iterator

from textual import events
from textual._xterm_parser import XTermParser
from textual.message import Message

_ESC, _CTRL_C = "\x1b", "\x03"
_PASTE_START, _PASTE_END = "\x1b[200~", "\x1b[201~"
_LONGEST_PASTE = 4096
# The Linux console's function keys, a control sequence, or a key in application mode.
_SEQUENCE = re.compile(r"\x1b(?:\[\[[A-E]|\[[0-?]*[ -/]*[@-~]|O\d?[A-Z])")
_UNFINISHED = re.compile(r"\x1b(?:\[\[|\[[0-?]*[ -/]*|O\d?)?")


class Keyboard:
    """Splits the terminal's input, however it is cut into reads."""

    def __init__(self) -> None:
        self._pending = ""
        self._timed_out = ""  # the start of a sequence that has already been given out as Esc
        self._paste: str | None = None

    def feed(self, text: str) -> Iterator[Message]:
        if self._paste is not None and text == _CTRL_C:  # the way out of a paste that never ends
            self._paste, self._pending = None, ""
        late, self._timed_out = self._timed_out, ""
        # After a silence Esc may have been a key of its own, but nobody types the rest of a paste's mark.
        if late and (late != _ESC or (late + text).startswith(_PASTE_START[:3])):
            text = late + text
        self._pending += text
        while self._pending:
            if self._paste is not None:
                yield from self._read_paste()
                if self._paste is not None:
                    return
            elif _UNFINISHED.fullmatch(self._pending):
                return
            else:
                yield from self._read_key()

    def silence(self) -> Iterator[Message]:
        """Call this when nothing has come for a moment: only that tells Esc from the start of an arrow."""
        if self._pending and self._paste is None:
            self._timed_out, self._pending = self._pending, ""
            yield _escape()

    def _read_key(self) -> Iterator[Message]:
        match = _SEQUENCE.match(self._pending)
        token = match[0] if match else self._pending[0]
        self._pending = self._pending[len(token) :]
        if token == _PASTE_START:
            self._paste = ""
        elif token == _ESC:
            yield _escape()
        else:
            yield from _parse(token)

    def _read_paste(self) -> Iterator[Message]:
        assert self._paste is not None
        text, end, self._pending = self._pending.partition(_PASTE_END)
        if not end:  # the last characters may be the start of the mark
            text, self._pending = text[: -len(_PASTE_END)], text[-len(_PASTE_END) :]
        self._paste = (self._paste + text)[:_LONGEST_PASTE]
        if end:
            pasted, self._paste = _SEQUENCE.sub("", self._paste), None
            yield events.Paste("".join(filter(str.isprintable, re.sub(r"\s+", " ", pasted))).strip())


def _parse(token: str) -> list[Message]:
    """A sequence that means nothing may be Esc and two more keys, so it cancels too.

    So does Alt with a key, which is how a multiplexer passes on Esc and a key that soon follows it.
    """
    try:
        messages = list(XTermParser().feed(token))
    except (ValueError, OverflowError):  # a key's number that is no character
        messages = []
    has_alt = any(isinstance(one, events.Key) and "alt+" in one.key for one in messages)
    return [_escape()] if has_alt or not messages else messages


def _escape() -> events.Key:
    return events.Key("escape", _ESC)
