"""Esc always cancels and a paste is text, however the bytes are cut into reads."""

import pytest
from textual import events

from gputop.ui.terminal.keyboard import Keyboard

PASTE = "\x1b[200~step 50%\x1b[K\rK\rq\x1b[201~"


def heard(*reads, silent=False):
    """The name of each key, and the text of each paste in brackets."""
    keyboard, messages = Keyboard(), []
    for text in reads:
        messages += keyboard.feed(text)
        messages += keyboard.silence() if silent else ()
    messages += keyboard.silence()
    return [f"[{m.text}]" if isinstance(m, events.Paste) else m.key for m in messages]


@pytest.mark.parametrize("silent", [False, True])
@pytest.mark.parametrize("between", ["", "\x1b", "[", "O", "[1", "y", "[y"])
def test_escape_comes_before_the_enter_that_follows_it(between, silent):
    text = f"\x1b{between}\r"
    for cut in range(1, len(text) + 1):
        keys = heard(text[:cut], text[cut:], silent=silent)
        assert (keys[0], keys[-1]) == ("escape", "enter")


@pytest.mark.parametrize("sequence", ["[1;3B", "[6;3~", "[13;3u", "[1;7A", "[1114112u", f"[{'9' * 20}u"])
def test_a_key_with_alt_or_with_no_meaning_cancels(sequence):
    assert heard(f"\x1b{sequence}\r") == ["escape", "enter"]


def test_keys_that_begin_with_escape_are_still_keys():
    keys = heard("\x1b[A\x1bOB\x1b", "[6~\x1b[Z\x1bOQ\x1b[[A\x1b\x1b[C")
    assert keys == ["up", "down", "pagedown", "shift+tab", "f2", "f1", "escape", "right"]


@pytest.mark.parametrize("silent", [False, True])
def test_a_paste_is_text_wherever_it_is_cut(silent):
    for cut in set(range(1, len(PASTE))):
        keys = heard(PASTE[:cut], PASTE[cut:] + "j", silent=silent)
        assert [key for key in keys if key != "escape"] == ["[step 50% K q]", "j"]


def test_ctrl_c_gets_out_of_a_paste_that_never_ends():
    assert heard("\x1b[200~K\r", "\x03", silent=True) == ["ctrl+c"]
