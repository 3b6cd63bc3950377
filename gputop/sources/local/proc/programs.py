"""The table of programs that we recognise by their command lines."""

import enum
import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

LOADER_NAME = "pt_data_worker"
_PYTHON = re.compile(r"(python|pypy)[\d.]*[dt]?")
_PYTHON_FLAGS_WITH_A_VALUE = ("-W", "-X", "--check-hash-based-pycs")
_SHELLS = frozenset(("sh", "ash", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish", "nu", "xonsh"))
_SHELL_FLAGS_WITH_A_VALUE = ("--rcfile", "--init-file", "--init-command", "-C", "-o", "-O", "+o", "+O")


class Role(enum.Enum):
    """What a program means for the processes beneath it."""

    PLAIN = enum.auto()
    INTERACTIVE = enum.auto()  # a person starts unrelated jobs from it
    KERNEL = enum.auto()  # a notebook: a job of its own, wherever it runs
    LAUNCHER = enum.auto()  # it starts the ranks of one job
    SERVER = enum.auto()  # it serves a model, and all its workers are one job
    SERVER_WORKER = enum.auto()  # it has renamed itself, so its server has the details
    WORKER = enum.auto()  # a part of the Python program that started it
    LOADER = enum.auto()  # such a worker, of a PyTorch DataLoader
    TASK = enum.auto()  # it runs whatever its cluster gives it, and says what in its title


class Recogniser(NamedTuple):
    """One row of the table."""

    word: str  # how its label begins
    role: Role
    pattern: str  # matches the start of the command, without Python's own part or the program's folder
    model_flags: tuple[str, ...] = ()  # the flags that name a server's model, best first


_VLLM_MODEL = ("--model",)
_SGLANG_MODEL = ("--model-path", "--model")
_LLAMA_MODEL = ("--alias", "-a", "-m", "--model", "-hf", "-hfr", "--hf-repo")
RECOGNISERS = (
    Recogniser("notebook", Role.KERNEL, r"ipykernel(_launcher)?(\.py)?|colab_kernel_launcher"),
    Recogniser("vllm", Role.SERVER, r"(vllm|vllm\.entrypoints\.cli\.main) serve", _VLLM_MODEL),
    Recogniser("vllm", Role.SERVER, r"vllm\.entrypoints\.(openai\.)?api_server", _VLLM_MODEL),
    Recogniser("vllm", Role.SERVER_WORKER, r"VLLM::\S*"),
    Recogniser("sglang", Role.SERVER, r"sglang\.launch_server|sglang serve", _SGLANG_MODEL),
    Recogniser("sglang", Role.SERVER_WORKER, r"sglang::\S*"),
    Recogniser("ollama", Role.SERVER, r"ollama (serve|start|runner)|ollama_llama_server", ("--model",)),
    Recogniser("llama.cpp", Role.SERVER, r"llama-(server|cli|bench)", _LLAMA_MODEL),
    Recogniser("llama.cpp", Role.SERVER, r"llama_cpp\.server", ("--model_alias", "--model")),
    Recogniser("ray", Role.TASK, r"ray::\S*"),
    Recogniser("torchrun", Role.LAUNCHER, r"torchrun|torch\.distributed\.(run|launch)"),
    Recogniser("accelerate", Role.LAUNCHER, r"accelerate[- ]launch|accelerate\.commands\.launch"),
    Recogniser("deepspeed", Role.LAUNCHER, r"deepspeed|deepspeed\.launcher\.(runner|launch)"),
    Recogniser("mpirun", Role.LAUNCHER, r"mpirun|mpiexec(\.hydra)?|prterun|orted|prted|hydra_pmi_proxy"),
    Recogniser("", Role.WORKER, r"-c (import \w+; )?from multiprocessing\.(spawn|forkserver)"),
    Recogniser("", Role.INTERACTIVE, r"tmux:?( server)?|(?i:screen)|sshd(-session)?:?|raylet"),
    Recogniser("", Role.INTERACTIVE, r"jupyter[- ](lab|notebook|server|labhub)|jupyterhub-singleuser"),
    Recogniser("", Role.INTERACTIVE, r"jupyter(lab|_server)|notebook"),
)
_ANY = re.compile(
    "(?:" + "|".join(f"(?P<r{n}>{row.pattern})" for n, row in enumerate(RECOGNISERS)) + r")(?!\S)"
)
_PLAIN = Recogniser("", Role.PLAIN, "")


class Program(NamedTuple):
    """A command line, read."""

    recogniser: Recogniser
    words: Sequence[str]  # the program, script or module, and then its arguments
    python: bool = False

    @property
    def role(self) -> Role:
        return self.recogniser.role

    @property
    def word(self) -> str:
        return self.recogniser.word

    def flag(self, *names: str) -> str | None:
        """The value of the first of these flags that was given. Dashes and underscores are alike."""
        words = self.words
        for name in names:
            for place in reversed(range(1, len(words))):  # the last one counts
                given, equals, value = words[place].partition("=")
                if given.replace("_", "-") == name.replace("_", "-"):
                    return value if equals else next(iter(words[place + 1 :]), None)
        return None


def recognise(arguments: Sequence[str], name: str) -> Program:
    """`name` is the short one that the kernel keeps, which a process may set without its command line."""
    python = bool(arguments and _PYTHON.fullmatch(posixpath.basename(arguments[0])))
    words = (python and _without_python(arguments[1:])) or list(arguments)
    if words:
        words[0] = posixpath.basename(words[0])
    return Program(_recogniser(words, name), words, python)


def _recogniser(words: Sequence[str], name: str) -> Recogniser:
    if name == LOADER_NAME:
        return _PLAIN._replace(role=Role.LOADER)
    if words and words[0].removeprefix("-") in _SHELLS:
        return _PLAIN._replace(role=Role.INTERACTIVE) if _prompts(words[1:]) else _PLAIN
    found = _ANY.match(" ".join(words[:5]))
    return RECOGNISERS[int(found.lastgroup[1:])] if found and found.lastgroup else _PLAIN


def _without_python(arguments: Sequence[str]) -> list[str]:
    """Python's arguments without its own options: `-u -m torchrun a.py` gives `torchrun a.py`."""
    rest = list(arguments)
    while rest and rest[0].startswith("-") and rest[0] != "-c":
        flag, *rest = rest
        if flag.startswith("-m"):
            return [flag[2:], *rest] if flag[2:] else rest
        rest = rest[flag in _PYTHON_FLAGS_WITH_A_VALUE :]
    return rest


def _prompts(arguments: Sequence[str]) -> bool:
    """Whether a shell with these arguments reads commands from a person, and not from a script or `-c`."""
    rest = iter(arguments)
    for argument in rest:
        if argument in _SHELL_FLAGS_WITH_A_VALUE:
            next(rest, None)
        elif not argument.startswith(("-", "+")):
            return False
        elif re.fullmatch(r"-[a-z]*i[a-z]*", argument):
            return True
    return True
