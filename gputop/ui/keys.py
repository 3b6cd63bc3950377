"""Every key, declared once. The bindings, the footer and the help all come from these tables."""

import math
from typing import NamedTuple


class Key(NamedTuple):
    """Pressing one of `names` calls the view's method `action`, with the value that the name maps to."""

    names: dict[str, object]  # the character, or Textual's name for a key that has none; None passes nothing
    label: str
    action: str
    help: str
    footer: str | None = None
    rank: int = 0  # a narrow footer drops the highest first
    changes: bool = False  # a GPU or a process, so a read-only dashboard turns it off


def press(*names: str) -> dict[str, object]:
    return dict.fromkeys(names)


PAGE, FAR = 1_000, 1_000_000  # moves of a whole page, and to either end
_LINES: dict[str, object] = {"up": -1, "down": 1, "k": -1, "j": 1}
_PAGES: dict[str, object] = {"pageup": -PAGE, "pagedown": PAGE, "home": -FAR, "end": FAR}
_SIDEWAYS: dict[str, object] = {"left": -1, "right": 1}

# These work everywhere, even while text is being typed, and call the app.
ALWAYS = (
    Key(press("ctrl+c", "f10"), "Ctrl-C F10", "leave", "Quit, from anywhere"),
    Key(press("ctrl+z"), "Ctrl-Z", "stop_job", "Back to the shell until `fg`; locks stay"),
    Key(press("ctrl+l"), "Ctrl-L", "repaint", "Draw the screen again"),
)

HELP = Key(press("?", "f1"), "?", "show_help", "Help (also F1)", "help")
QUIT = Key(press("q"), "q", "leave", "Quit. Locks are put back", "quit")
BACK = Key(press("escape"), "Esc", "close", "Back", "back")
FIND = Key(press("/"), "/", "find", "Find by user, PID, command, job, container or pod", "find", 3)
MOVE_PAGE = Key(_PAGES, "PgUp PgDn Home End", "move", "Move a page, or to either end")
SCROLL = (Key(_LINES, "↑↓", "move", "Scroll (also k and j)", "scroll", 2), MOVE_PAGE)
NEXT_GPU = Key(_SIDEWAYS | {"shift+tab": -1, "tab": 1}, "←→", "step_gpu", "Select a GPU (also Tab)", "GPU", 4)
GPU_BY_NUMBER = Key({str(n): n for n in range(10)}, "0-9", "select_gpu", "Select a GPU by number")
SPAN = Key(
    {"[": -1, "]": 1}, "[ ]", "step_span", "Shorter or longer history: 1 minute to 24 hours", "span", 9
)
SIGNAL = Key(
    press("K", "f9"), "K", "signal", "Signal the tagged or selected processes (also F9)", "signal", 8, True
)

DASHBOARD = (
    Key(_LINES, "↑↓", "move", "Select a process, and with it its GPU (also k and j)", "process", 4),
    MOVE_PAGE,
    NEXT_GPU,
    GPU_BY_NUMBER,
    Key(press("enter"), "⏎", "show_process", "Details of the selected process", "details", 3),
    Key(press("g"), "g", "show_gpu", "Details and charts of the selected GPU", "GPU details", 6),
    Key(press("e"), "e", "show_events", "Events: states, Xids, locks, starts and ends", "events", 7),
    Key(press("L"), "L", "toggle_lock", "Lock the selected GPU's clock, or unlock it", "lock", 1, True),
    Key(press("c"), "c", "show_clocks", "Set the clock, memory clock and power limit", "clocks", 2, True),
    Key(
        {"+": 1, "=": 1, "-": -1}, "+ -", "step_lock", "Step a clock that you locked up or down", changes=True
    ),
    Key(press(" "), "Space", "tag", "Tag the selected process, for K", changes=True),
    SIGNAL,
    FIND,
    Key(press("s"), "s", "next_sort", "Sort by the next column", "sort", 5),
    Key(press("S"), "S", "reverse_sort", "Reverse the order"),
    Key(press("u"), "u", "toggle_user", "Only my processes, or everyone's", "mine", 10),
    Key({"<": -1, ">": 1}, "< >", "scroll_commands", "Scroll the commands"),
    SPAN,
    Key(press("p"), "p", "toggle_pause", "Pause the picture; sampling goes on", "pause", 11),
    Key(press("escape"), "Esc", "clear", "Clear the message, search, tags and selection, or go back"),
    HELP,
    QUIT,
)
FLEET = (
    Key(_LINES, "↑↓", "move", "Select a node (also k and j)", "node", 4),
    MOVE_PAGE,
    Key(press("enter"), "⏎", "show_node", "Open the node's dashboard, read-only; Esc comes back", "open", 1),
    FIND._replace(help="Find nodes by user, job, command, PID, name or state"),
    Key(press("escape"), "Esc", "clear", "Clear the search, or else go back to the top row", "clear", 5),
    HELP,
    QUIT._replace(help="Quit"),
)
FLEET_NODE = tuple(key._replace(footer="back") if key.action == "clear" else key for key in DASHBOARD)
PAGE_KEYS = (*SCROLL, BACK, QUIT)
GPU_DETAILS = (NEXT_GPU, GPU_BY_NUMBER, *SCROLL, SPAN, BACK._replace(names=press("escape", "g")), HELP, QUIT)
PROCESS_DETAILS = (*SCROLL, SIGNAL, BACK._replace(names=press("escape", "enter")), HELP, QUIT)
EVENTS = (*SCROLL, BACK._replace(names=press("escape", "e")), HELP, QUIT)

CONFIRM = Key(press("enter"), "⏎", "confirm", "Go ahead", "go ahead")
CANCEL = Key(press("escape"), "Esc", "close", "Cancel", "cancel")
QUESTION = (CONFIRM, CANCEL, QUIT._replace(footer=None))
SIGNAL_QUESTION = (
    Key(_SIDEWAYS, "←→", "step_signal", "Choose the signal", "signal"),
    Key(press("tab"), "Tab", "toggle_job", "Take in the whole job", "whole job"),
    *SCROLL,
    *QUESTION,
)
CLOCK_DIALOG = (
    Key({"up": -1, "down": 1}, "↑↓", "move", "Choose a setting", "setting", 3),
    Key(_SIDEWAYS | {"pagedown": -10, "pageup": 10}, "←→", "step", "Step it", "step", 2),
    Key(press("a"), "a", "toggle_all", "This GPU, or all", "all GPUs", 1),
    CONFIRM._replace(footer="apply"),
    Key(press("r"), "r", "restore", "Put everything back", "restore", 1),
    CANCEL._replace(footer="close"),
    QUIT._replace(footer=None),
)

# A replay's keys for moving in time, which work on its other pages too.
TIMELINE = (
    Key(press(" ", "p"), "Space", "toggle_pause", "Pause or play (also p)", "pause", 1),
    Key({",": -1, ".": 1}, ", .", "step_sample", "One sample back or on", "step", 2),
    Key({"-": -1, "+": 1, "=": 1}, "- +", "step_speed", "Slower or faster", "speed", 2),
    Key({"(": -60, ")": 60}, "( )", "seek", "One minute back or on"),
    Key({"{": -1, "}": 1}, "{ }", "leap", "A twentieth of the file back or on", "seek", 1),
    Key({"^": -math.inf, "$": math.inf}, "^ $", "seek", "To the start or the end"),
    Key({"n": 1, "N": -1}, "n N", "step_event", "To the next event, or the one before", "event", 2),
    Key({"m": False, "M": True}, "m", "find_peak", "To the memory peak; M to the selected GPU's", "peak", 2),
)
REPLAY = (
    *TIMELINE,
    Key(press("t"), "t", "ask_where", "Go to a time, such as 03:00, 90m or 50%", "go to", 3),
    Key({"h": 1, "H": -1}, "h", "step_host", "The next host in the file; H for the one before", "host", 1),
    *(key for key in DASHBOARD if key.action not in ("tag", "toggle_pause", "step_lock", "leave")),
    QUIT._replace(help="Quit"),
)
