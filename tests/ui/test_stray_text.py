"""Text that nobody meant as an answer: a typed "no", or a paste that the terminal did not mark."""

import psutil
import pytest
from textual import events

from gputop.ui.dialogs.dialog import Dialog
from tests.helpers import eventually

ASKS_FOR_Y = "Type y to go ahead:"


@pytest.fixture
def node(machine, terminal):
    """The screen with a job selected, and whether the job was ended or its GPU changed."""
    rig = machine("h100")
    rig.load(0, "train")
    job = psutil.Process(rig.spawn("python train.py"))
    rig.process(0, job.pid, 2000, 90)
    screen = terminal(rig)
    screen.see(r"train\.py")
    screen.type("j")
    return screen, lambda: job.status() == psutil.STATUS_ZOMBIE or bool(rig.writes())


def test_no_and_enter_do_not_agree_but_y_and_enter_do(node):
    screen, has_acted = node
    screen.type("K")
    screen.see("Send TERM")
    screen.type("no\r\rlater")
    screen.see(f"{ASKS_FOR_Y} later")
    assert not has_acted()
    screen.type("\ry\r")
    eventually(has_acted)


def test_a_paste_without_marks_cannot_answer_the_question_that_it_opened(node):
    screen, has_acted = node
    screen.type("Loss" + " " * 20_000)
    screen.see(ASKS_FOR_Y)
    while not screen.wait_for(f"{ASKS_FOR_Y} 51%", 1):  # the link stalls, and then the rest comes
        assert ASKS_FOR_Y in screen.screen()
        screen.type("\r\r51%")
    screen.type("\x1b")
    screen.see_no(ASKS_FOR_Y)
    assert not has_acted()

    screen.type("L")
    screen.see(r"MHz\?")
    screen.type("y\r")
    eventually(has_acted)


@pytest.mark.parametrize(
    ("first", "taken"), [("1", [False, False, False, True]), ("\r", [False, *[True] * 3])]
)
def test_text_that_began_before_a_dialog_was_drawn_is_dropped_to_its_end(first, taken):
    def key(character, at):
        event = events.Key("any", character)
        event.time = at
        return event

    dialog = Dialog()
    dialog.drawn_at = 10
    typed = [key(first, 9.9), key("4", 10.1), key("\r", 10.3), key("\r", 11)]
    assert list(map(dialog.takes, typed)) == taken
