"""The dashboard's settings, and config.toml, where they are kept. Each is declared once, in `Config`."""

import contextlib
import dataclasses
import os
import shutil
import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from gputop import vendors
from gputop.errors import UsageError
from gputop.formatting.text import clean
from gputop.formatting.units import parse_interval

if TYPE_CHECKING:
    from tomlkit import TOMLDocument

_LARGEST_FILE = 2**16
_MOST_LISTED = 30
_SAVE_S = 1  # how long a slow disk may delay quitting


def _word(value: object) -> str:
    if not isinstance(value, str):
        raise UsageError("it must be a word in quotes.")
    return value


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise UsageError("it must be true or false.")
    return value


def _names(value: object) -> tuple[str, ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(name, str) for name in value):
        raise UsageError('it must be a list of names, such as ["pid", "memory"].')
    return tuple(dict.fromkeys(value))


def _interval(value: object) -> float:
    return parse_interval(str(value))


def _vendor(value: object) -> str:
    check_choice(word := _word(value), vendors.CHOICES)  # here, since the GPUs are opened before the screen
    return word


def _keys(value: object) -> dict[str, str]:
    if not isinstance(value, dict) or not all(isinstance(keys, str) and keys for keys in value.values()):
        raise UsageError('it must be a table of actions and their keys, such as lock = "x".')
    return {action: ",".join(map(_key_name, keys.split(","))) for action, keys in value.items()}


def _key_name(written: str) -> str:
    """` F3` is `f3`, but `L` is not `l`."""
    name = written.strip()
    return name.lower() if len(name) > 1 else name


class Setting(NamedTuple):
    """How a setting is shown, and how its value is read from the file."""

    label: str
    help: str
    parse: Callable[[object], Any]  # raises UsageError


@dataclass(frozen=True)
class Config:
    """The settings in force. The fields are the keys of the file, so none may be renamed."""

    theme: Annotated[str, Setting("Theme", "terminal uses the terminal's own colours", _word)] = "terminal"
    view: Annotated[str, Setting("View", "What the middle of the dashboard shows", _word)] = "gpu"
    span: Annotated[str, Setting("History", "How far back charts go; auto suits the interval", _word)] = (
        "auto"
    )
    sort: Annotated[str, Setting("Sort by", "The column that orders the processes", _word)] = "memory"
    interval: Annotated[
        float, Setting("Interval", "Seconds between samples, from the next start", _interval)
    ] = 1
    vendor: Annotated[str, Setting("Vendor", "Whose GPUs to show, from the next start", _vendor)] = (
        vendors.AUTO
    )
    sort_reversed: Annotated[bool, Setting("Reverse the order", "Smallest first, or Z to A", _switch)] = False
    toast: Annotated[bool, Setting("Notices: toast", "A box in the corner of the screen", _switch)] = True
    bell: Annotated[bool, Setting("Notices: bell", "tmux marks a window that rings", _switch)] = True
    title: Annotated[
        bool, Setting("Notices: title", "The terminal's title, until a key is pressed", _switch)
    ] = True
    # Empty means all of them, in their usual order.
    gpu_columns: Annotated[tuple[str, ...], Setting("GPU columns", "", _names)] = ()
    process_columns: Annotated[tuple[str, ...], Setting("Process columns", "", _names)] = ()
    keys: Annotated[Mapping[str, str], Setting("Keys", "", _keys)] = field(default_factory=dict)


SETTINGS: dict[str, Setting] = {
    one.name: note for one in dataclasses.fields(Config) for note in getattr(one.type, "__metadata__", ())
}


def check_choice(words: str | Collection[str], choices: Collection[str]) -> None:
    """Raises UsageError for a word that is not one of the choices."""
    for word in [words] if isinstance(words, str) else words:
        if word not in choices:
            from difflib import get_close_matches

            hint = f"Choose from: {', '.join(choices)}."
            if likely := get_close_matches(word, list(choices), 1):
                hint = f"Did you mean {likely[0]!r}?"
            elif len(choices) > _MOST_LISTED:
                hint = f"Choose one like {', '.join(list(choices)[:3])}; the manual lists them all."
            raise UsageError(f"there is no {clean(word, 40)!r}. {hint}")


def _default_path() -> Path:
    folder = os.environ.get("XDG_CONFIG_HOME", "")
    return Path(folder if os.path.isabs(folder) else os.path.expanduser("~/.config"), "gputop", "config.toml")


class ConfigFile:
    """config.toml. What is valid in it applies; if anything is not, the file is never written."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or _default_path()
        self.values = Config()
        self.problem: str | None = None
        self._unsaved: dict[str, object] = {}
        self._saving = threading.Lock()
        self._saver: threading.Thread | None = None
        try:
            stored = self._read().unwrap() if os.path.exists(self.path) else {}
        except (OSError, ValueError) as error:
            stored = {}
            self._complain(f"{getattr(error, 'strerror', None) or error}.")
        for name, value in stored.items():
            try:
                check_choice(name, SETTINGS)
                self.override(**{name: SETTINGS[name].parse(value)})
            except UsageError as error:
                self._complain(f"{name}: {error}")

    def check(self, name: str, check: Callable[[Any], None]) -> None:
        """Puts a setting back to its default if `check` raises UsageError for it."""
        try:
            check(getattr(self.values, name))
        except UsageError as error:
            self._complain(f"{name}: {error}")
            self.override(**{name: getattr(Config(), name)})

    def override(self, **values: Any) -> None:
        """Changes settings for this run only."""
        self.values = dataclasses.replace(self.values, **values)

    def choose(self, **values: Any) -> None:
        """Changes settings and saves them, in a thread: the home folder may be on a slow network."""
        self.override(**values)
        if not self.problem:
            self._unsaved.update(values)
            self._saver = threading.Thread(target=self._save, name="gputop-config", daemon=True)
            self._saver.start()

    def close(self) -> None:
        if self._saver:
            self._saver.join(_SAVE_S)

    @property
    def name(self) -> str:
        """Its path, to show."""
        path, home = str(self.path), os.path.expanduser("~/")
        return clean(f"~/{path.removeprefix(home)}" if path.startswith(home) else path)

    def _complain(self, problem: str) -> None:
        self.problem = self.problem or f"{self.name}: {clean(problem, 1000)}"

    def _read(self) -> "TOMLDocument":
        import tomlkit  # 20 ms, which is not spent where there is no file
        from tomlkit.exceptions import TOMLKitError

        if not self.path.is_file() or self.path.stat().st_size > _LARGEST_FILE:
            raise ValueError(f"it must be a file of at most {_LARGEST_FILE // 1024} KiB")
        try:
            return tomlkit.parse(self.path.read_text("utf-8-sig"))
        except UnicodeError:
            raise ValueError("it is not UTF-8 text. Save it as UTF-8") from None
        except TOMLKitError as error:
            raise ValueError(str(error).rstrip(".")) from None

    def _save(self) -> None:
        """Reads the file again first, so that comments, edits and another dashboard's choices are kept."""
        import tomlkit

        with self._saving, contextlib.suppress(OSError, ValueError):  # a read-only home is no error
            changes = {name: self._unsaved.pop(name) for name in list(self._unsaved)}
            path = Path(os.path.realpath(self.path))
            if not changes or not _is_ours(path):
                return
            document = self._read() if path.exists() else tomlkit.document()
            if path.exists() and ConfigFile(path).problem:
                return
            document.update(changes)
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f".{path.name}.{os.getpid()}")
            try:
                draft.write_text(tomlkit.dumps(document), "utf-8")
                if path.exists():
                    shutil.copymode(path, draft)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)


def _is_ours(path: Path) -> bool:
    """False for a read-only file, and for root in another user's home, as under `sudo -E`."""
    status = next(place for place in (path, *path.parents) if place.exists()).stat()
    is_root = os.name == "posix" and os.geteuid() == 0
    return bool(status.st_mode & 0o222) and not (is_root and status.st_uid != 0)
