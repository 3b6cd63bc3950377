"""Every key, declared once. The bindings, the footer, the help and the command palette follow from these."""

from typing import Any, NamedTuple

from textual.binding import Binding, BindingType
from textual.dom import DOMNode
from textual.keys import format_key
from textual.screen import Screen


class Key(NamedTuple):
    """An action and its keys."""

    name: str  # the binding's id, and its name under [keys] in config.toml, so it may not change
    keys: str  # Textual's names, with commas between
    action: str
    help: str
    footer: str = ""  # with none, it is not in the footer
    rank: int = 0  # a narrow footer drops the highest first
    label: str | None = None  # in the footer, where it stands for more keys than its own
    changes: bool = False  # a GPU or a process, so a read-only dashboard does not offer it
    fixed: bool = False  # config.toml cannot move it
    priority: bool = False  # it works even while text is being typed
    in_palette: bool = True


DECLARED: dict[str, Key] = {}  # in the order of the footer and the help


def _key(*fields: Any, **named: Any) -> Key:
    key = Key(*fields, **named)
    DECLARED[key.name] = key
    return key


def _move(*fields: Any, **named: Any) -> Key:
    return _key(*fields, in_palette=False, **named)


def _answer(*fields: Any, **named: Any) -> Key:
    return _key(*fields, fixed=True, priority=True, in_palette=False, **named)


# A replay's keys for moving in time, which work on all of its pages.
TIMELINE = (
    _key("play", "space,p", "toggle_play", "Pause or play", "pause", 1),
    _key("sample_back", "comma", "step_sample(-1)", "One sample back", "step", 2, ", ."),
    _key("sample_on", ".", "step_sample(1)", "One sample on"),
    _key("slower", "-", "step_speed(-1)", "Play slower", "speed", 2, "- +"),
    _key("faster", "+,=", "step_speed(1)", "Play faster"),
    _key("minute_back", "(", "seek(-60)", "One minute back"),
    _key("minute_on", ")", "seek(60)", "One minute on"),
    _key("leap_back", "{", "leap(-1)", "A twentieth of the file back", "seek", 1, "{ }"),
    _key("leap_on", "}", "leap(1)", "A twentieth of the file on"),
    _key("to_start", "^", "seek(-1e99)", "To the start"),
    _key("to_end", "$", "seek(1e99)", "To the end"),
    _key("next_event", "n", "step_event(1)", "To the next event", "event", 2, "n N"),
    _key("previous_event", "N", "step_event(-1)", "To the event before"),
    _key("next_problem", "b", "step_problem(1)", "To the next problem", "problem", 2, "b B"),
    _key("previous_problem", "B", "step_problem(-1)", "To the problem before"),
    _key("peak", "m", "find_peak(False)", "To the memory peak", "peak", 2),
    _key("gpu_peak", "M", "find_peak(True)", "To the selected GPU's memory peak"),
)
REPLAY = (
    _key("go_to", "t", "ask_where", "Go to a time, such as 03:00, 90m or 50%", "go to", 3),
    _key("next_host", "h", "step_host(1)", "The next host in the file", "host", 1),
    _key("previous_host", "H", "step_host(-1)", "The host before"),
)

MOVES = (
    _move("up", "up,k", "move(-1)", "Select the row above, or scroll up", "move", 9, "↑↓"),
    _move("down", "down,j", "move(1)", "Select the row below, or scroll down"),
    _move("page_up", "pageup", "page(-1)", "A page up"),
    _move("page_down", "pagedown", "page(1)", "A page down"),
    _move("first", "home", "move(-1000000)", "To the top"),
    _move("last", "end", "move(1000000)", "To the bottom"),
)
CHOOSE_GPU = (
    _move("previous_gpu", "left,shift+tab", "step_gpu(-1)", "Select the GPU before", "GPU", 8, "←→"),
    _move("next_gpu", "right,tab", "step_gpu(1)", "Select the next GPU"),
    *(
        _move(
            f"gpu_{n}", str(n), f"type_digit({n})", "Select a GPU by number; 1 then 2 is GPU 12", fixed=True
        )
        for n in range(10)
    ),
)
DETAILS = _key("details", "enter", "show_process", "Details of the selected process", "details", 3)
OPEN_NODE = _key("open_node", "enter", "show_node", "Open the node's dashboard, read-only", "open", 1)
GPU_DETAILS = _key("gpu_details", "g", "show_gpu", "Details and charts of the selected GPU", "GPU details", 7)
EVENTS = _key("events", "e", "show_events", "Events: states, Xids, locks and jobs", "events", 8)
LOCKS = (
    _key("lock", "L", "toggle_lock", "Lock the selected GPU's clock, or unlock it", "lock", 1, changes=True),
    _key(
        "clocks",
        "c",
        "show_clocks",
        "Set clocks, power limit and expiry",
        "clocks",
        4,
        changes=True,
    ),
    _key("lock_up", "+,=", "step_lock(1)", "Step a clock that you locked up", changes=True),
    _key("lock_down", "-", "step_lock(-1)", "Step a clock that you locked down", changes=True),
)
TAG = _key("tag", "space", "tag", "Tag the selected process, for a signal", changes=True)
SIGNAL = _key(
    "signal", "K,f9", "signal", "Signal the tagged or selected processes", "signal", 3, changes=True
)
JOBS = _key("jobs", "t,f5", "toggle_tree", "Jobs as a tree, or the flat list. Enter folds a job", "jobs", 3)
WHY = _key("why", "w", "show_why", "Why is the selected job, or the worst, stalled or slow?", "why", 3)
LOOK_AGAIN = _key("look_again", "r", "look_again", "Look inside the job again", "look again", 1)
LOOK_WITH_SUDO = _key("look_with_sudo", "S", "look_with_sudo", "Run py-spy through sudo", "sudo", fixed=True)
FIND = _key("find", "/", "find", "Find by user, PID, label, command, job, container or pod", "find", 2)
LISTING = (
    _key("next_sort", "s", "next_sort", "Sort by the next column"),
    _key("reverse_sort", "S", "reverse_sort", "Reverse the order"),
    _key("sort_menu", "f6", "show_sort_menu", "Choose the sort column", "sort", 7),
    _key("mine", "u", "toggle_user", "Only my processes, or everyone's", "mine", 11),
    _key("this_gpu", "f", "toggle_gpu_filter", "Only the selected GPU's processes, or all", "this GPU", 10),
    _move("commands_left", "<", "scroll_commands(-1)", "Scroll the commands left"),
    _move("commands_right", ">", "scroll_commands(1)", "Scroll the commands right"),
)
VIEW = _key("view", "v", "next_view", "Next view: this GPU, all, links, or none", "view", 4)
SPAN = (
    _key("shorter", "[", "step_span(-1)", "Shorter history, down to 1 minute", "span", 10, "[ ]"),
    _key("longer", "]", "step_span(1)", "Longer history, up to 24 hours"),
)
PAUSE = _key("pause", "p", "toggle_pause", "Pause the picture; sampling goes on", "pause", 12)
CLEAR = _move("clear", "escape", "clear", "Clear message, search, tags and selection", fixed=True)
SETTINGS = _key(
    "settings", "f2", "show_settings", "Settings: theme, columns, interval, notices", "settings", 5
)
PALETTE = _move("palette", "ctrl+p", "command_palette", "Every action, by name", "commands", 6, priority=True)

SETTINGS_FORM = (
    _move("next_field", "tab", "app.focus_next", "The next setting", "next", 1, fixed=True),
    _move("previous_field", "shift+tab", "app.focus_previous", "The setting before", fixed=True),
)
COLUMN_LIST = (
    _move("show_column", "space", "select", "Show or hide the column", "show", 1, fixed=True),
    _move("column_up", "-,shift+up", "shift(-1)", "Move the column earlier", "move", 1, "- +", fixed=True),
    _move("column_down", "+,=,shift+down", "shift(1)", "Move the column later", fixed=True),
)
SIGNAL_QUESTION = (
    _answer("previous_signal", "left", "step_signal(-1)", "The signal before", "signal", 2, "←→"),
    _answer("next_signal", "right", "step_signal(1)", "The next signal"),
    _answer("whole_job", "tab", "toggle_job", "Take in the whole job", "whole job", 1),
)
CLOCK_DIALOG = (
    _answer("previous_knob", "up", "move(-1)", "The setting above", "setting", 3, "↑↓"),
    _answer("next_knob", "down", "move(1)", "The setting below"),
    _answer("knob_down", "left", "step(-1)", "A step down", "step", 2, "←→"),
    _answer("knob_up", "right", "step(1)", "A step up"),
    _answer("knob_far_down", "pagedown", "step(-10)", "Ten steps down", "jump", 2, "PgUp/Dn"),
    _answer("knob_far_up", "pageup", "step(10)", "Ten steps up"),
    _answer("all_gpus", "a", "toggle_all", "This GPU, or all"),
    _answer("job_gpus", "j", "toggle_job", "This GPU, or all of this job's"),
    _answer("preset", "p", "next_preset", "The next preset clock"),
    _answer("restore", "r", "restore", "Put everything back", "restore", 1),
)
CONFIRM = _answer("confirm", "enter", "confirm", "Go ahead", "go ahead")
CANCEL = _answer("cancel", "escape", "close", "Cancel", "cancel")
BACK = _move("back", "escape", "close", "Back", "back", fixed=True)

HELP = _key("help", "?,f1", "show_help", "Help: keys, columns and states", "help")
QUIT = _key("quit", "q", "app.quit", "Quit. Locks are put back", "quit")
EVERYWHERE = (
    PALETTE,
    _answer("interrupt", "ctrl+c,f10", "quit", "Quit, from anywhere"),
    _key("suspend", "ctrl+z", "stop_job", "Suspend until `fg`; locks stay", priority=True),
    _key("repaint", "ctrl+l", "repaint", "Draw the screen again", priority=True),
)

# The headings of the help. The last has every key that is under no other.
TOPICS: dict[str, tuple[Key, ...]] = {
    "Time": (*TIMELINE, *REPLAY),
    "Moving": (*MOVES, *CHOOSE_GPU),
    "Processes": (DETAILS, JOBS, WHY, FIND, *LISTING),
    "Locks and signals": (*LOCKS, TAG, SIGNAL),
    "Charts": (VIEW, *SPAN, PAUSE),
    "General": (),
}

_LABELS = {
    "up": "↑",
    "down": "↓",
    "left": "←",
    "right": "→",
    "enter": "⏎",
    "escape": "Esc",
    "pageup": "PgUp",
    "pagedown": "PgDn",
    "space": "Space",
    "tab": "Tab",
}
_ASCII_LABELS = {
    "↑↓": "Up/Dn",
    "←→": "Lt/Rt",
    "⏎": "Enter",
    "↑": "Up",
    "↓": "Down",
    "←": "Left",
    "→": "Right",
}


def bindings(*keys: Key) -> list[BindingType]:
    return [
        Binding(key.keys, key.action, key.footer, bool(key.footer), key.label, key.priority, id=key.name)
        for key in keys
    ]


def closing(key: Key) -> Key:
    """The key that opened a page, to close it with as well."""
    return key._replace(action="close", footer="")


def topic(key: Key) -> str:
    return next(name for name, keys in TOPICS.items() if key in keys or not keys)


class Offer(NamedTuple):
    """A key that works on the screen that is shown."""

    key: Key
    node: DOMNode  # whose action it is
    pressed: list[str]  # after config.toml has moved them


def offered(screen: Screen[Any]) -> list[Offer]:
    """The keys that work on this screen now."""
    read_only = getattr(screen, "read_only", None)
    offers: dict[str, Offer] = {}
    for pressed, (node, binding, *_) in screen.active_bindings.items():
        key = DECLARED.get(binding.id or "")
        if key and key.action == binding.action and not (key.changes and read_only):
            offers.setdefault(key.name, Offer(key, node, [])).pressed.append(pressed)
    return [offers[name] for name in DECLARED if name in offers]


def label(pressed: str, ascii_only: bool, declared: str | None = None) -> str:
    """`L`, `/`, `F2`, `^p` or `⏎`, from Textual's name for a key."""
    if pressed.startswith("ctrl+"):
        return "^" + pressed.removeprefix("ctrl+")
    text = declared or _LABELS.get(pressed) or format_key(pressed)
    if text[:1].isalpha() and len(text) > 1 and text.islower():
        text = text.title().replace("+", "-")
    return _ASCII_LABELS.get(text, text) if ascii_only else text
