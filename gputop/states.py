"""Every state that a GPU can be in, declared once. `Gpu.state` holds a state's name, as a plain string."""

from typing import NamedTuple


class State(NamedTuple):
    """What a state means, and how it is shown."""

    name: str
    meaning: str
    letter: str  # stands for it where a GPU gets one cell
    style: str  # in a terminal: a Rich style, in the terminal's own colours
    light_colour: str  # on a light web page
    dark_colour: str
    severity: int = 0  # above zero for a problem, and higher for a worse one

    @property
    def is_problem(self) -> bool:
        return self.severity > 0


STATES: dict[str, State] = {}  # by name, in the order in which people are shown them


def _declare(state: State) -> str:
    STATES[state.name] = state
    return state.name


LOST = _declare(
    State("lost", "Off the bus, or not answering", "L", "bold reverse red", "#9a2fae", "#cf7be0", severity=4)
)
FAULT = _declare(
    State(
        "fault",
        "The driver asks for a reset; or a recent hardware Xid, uncorrected ECC errors or a failed row remap",
        "F",
        "bold reverse red",
        "#d6336c",
        "#f06595",
        severity=3,
    )
)
HOT = _declare(
    State("hot", "Slowed by heat or by the hardware brake", "H", "bold red", "#e8710a", "#ff9f43", severity=2)
)
STALLED = _declare(
    State(
        "stalled",
        "Utilisation near 100%, but power near idle and next to no traffic: a deadlock or a dead peer",
        "S",
        "bold red",
        "#d92d20",
        "#ff6b61",
        severity=1,
    )
)
LIGHT = _declare(
    State(
        "light",
        "Working well below what it could: idle between kernels, or kernels that fill few SMs",
        "l",
        "yellow",
        "#a5d6a0",
        "#386144",
    )
)
BUSY = _declare(State("busy", "Working", "b", "green", "#3c9d55", "#4cb868"))
PARKED = _declare(State("parked", "Memory is held and nothing runs", "p", "magenta", "#e3c565", "#8f7a30"))
ALLOCATED = _declare(
    State("allocated", "Empty, but Slurm has given it to a job", "a", "blue", "#7f9fe0", "#4666b0")
)
FREE = _declare(
    State(
        "free",
        "No compute job, and no more memory in use than a desktop explains",
        "f",
        "cyan",
        "#bcd3ee",
        "#34506f",
    )
)
UNUSABLE = _declare(
    State(
        "unusable",
        "Empty, but set up so that no job can start: MIG with no instances, or compute prohibited",
        "u",
        "dim yellow",
        "#b9a58c",
        "#6b5a45",
    )
)
ASLEEP = _declare(
    State(
        "asleep", "Powered down while idle. It is not woken to be read", "z", "dim cyan", "#c9c3e6", "#474066"
    )
)
UNKNOWN = _declare(
    State("unknown", "The card does not report enough to tell", "?", "dim", "#d3d7de", "#3c434e")
)

WORKING = frozenset((BUSY, LIGHT))
# The names of the problems, worst first.
PROBLEMS = tuple(
    state.name for state in sorted(STATES.values(), key=lambda state: -state.severity) if state.is_problem
)


def named(name: str) -> State:
    """The declaration of a state. A name from a newer release is shown as `unknown` is."""
    return STATES.get(name) or STATES[UNKNOWN]
