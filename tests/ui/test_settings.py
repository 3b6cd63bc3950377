"""config.toml, the settings page and the flags that beat them."""

import os
import re
from pathlib import Path

import pytest
from textual.theme import BUILTIN_THEMES

from gputop.config import Config, ConfigFile
from gputop.ui.choices import check_file
from gputop.ui.keys import DECLARED
from tests.ui.harness import dashboard, in_event_loop
from tests.ui.made_up import minute

# As the first release with settings wrote and documented it. It must open in every later one.
FIRST_FORMAT = """\
# mine
theme = "nord"
view = "links"
span = "5m"
sort = "pid"
sort_reversed = true
interval = 0.5
toast = false
bell = false
title = false
gpu_columns = ["gpu", "temp", "state"]
process_columns = ["command", "pid"]

[keys]
events = "E,f3"  # not e
"""


@pytest.fixture
def path():
    path = Path(os.environ["XDG_CONFIG_HOME"], "gputop", "config.toml")
    path.parent.mkdir(parents=True)
    return path


def choose(**values):
    file = ConfigFile()
    check_file(file)
    file.choose(**values)
    file.close()
    return file


@in_event_loop
async def test_the_file_applies_and_keeps_its_comments(path):
    path.write_text(FIRST_FORMAT, "utf-8-sig", newline="\r\n")  # as Notepad saves it
    async with dashboard((120, 36)) as screen:
        screen.show(*minute(8))
        await screen.see(r"(?s)# +TEMP +STATE +│.*PCIe.*-5m.*COMMAND +PID▾.*1050.*1000")
        assert screen.app.theme == "nord" and screen.app.message is None
        await screen.press("e", "v")
        await screen.see_no("PCIe")
        await screen.press("E")
        await screen.see("newest first")
    assert path.read_text() == FIRST_FORMAT.replace("links", "none")


@in_event_loop
async def test_what_is_chosen_is_there_after_a_restart(path):
    path.write_text('[keys]\nlock = "x"\n')
    async with dashboard((120, 36)) as screen:
        screen.show(*minute(1))
        await screen.press("]", "s", "f2")
        await screen.see("Notices: bell")
        await screen.press("enter", "end", "enter")
        await screen.click("Notices: bell")
        await screen.click("[x] user ")
        await screen.press("down", "-")
        screen.app.screen.query_one("#interval").focus()
        await screen.press("end", "x")
        await screen.see("Interval: '1x' is not a time")
        await screen.press("backspace", "0")
    kept = ConfigFile().values
    assert (kept.theme, kept.sort, kept.span) == (max(BUILTIN_THEMES), "peak", "5m")
    assert (kept.bell, kept.interval, kept.keys) == (False, 10, {"lock": "x"})
    async with dashboard((120, 36)) as screen:
        screen.show(*minute(1))
        await screen.see(r"(?s)-5m.*PEAK▾.*x lock")
        assert "USER " not in screen.text().split("processes")[1] and screen.app.theme == kept.theme


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('view = "all"\ntheme = nord\n', "line 2"),
        ('view = "all"\nview = "gpu"\n', '"view"'),
        ('theme = "nrod"', "theme: there is no 'nrod'. Did you mean 'nord'?"),
        ("colour = 1", "colour"),
        ('bell = "no"', "bell: it must be true or false"),
        ("interval = 0", "interval"),
        ("interval = nan", "interval"),
        ('process_columns = ["pid", "\\u001b[2J"]', "process_columns"),
        ("gpu_columns = 3", "gpu_columns"),
        ('[keys]\nconfirm = "y"', "keys: there is no 'confirm'"),
        ('[keys]\nsignal = "escape"', "signal cannot have the key 'escape'"),
        ('[keys]\nlock = "x,"', "lock cannot have the key ''"),
        ('[keys]\nlock = "q"', "lock cannot have the key 'q': quit has it. Give quit another."),
        ('[keys]\nlock = "x"\nsignal = "y,x"', "'x': signal has it"),
        ('[keys]\nview = "n"', "'n': next_event has it"),
        ('[keys]\nview = "1"', "'1': gpu_1 has it. Choose another."),
        ("theme = 'é'".encode("latin-1"), "not UTF-8"),
        ("#" * 100_000, "64 KiB"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_file_is_named_with_its_fault_and_never_overwritten(path, text, named):
    path.write_bytes(data := text if isinstance(text, bytes) else text.encode())
    file = choose(span="1h")
    assert "config.toml" in file.problem and named in file.problem and file.problem.isprintable()
    assert file.values == Config(span="1h") and path.read_bytes() == data


@in_event_loop
async def test_keys_can_be_swapped_and_written_as_the_help_shows_them(path):
    path.write_text('[keys]\nevents = "v, F3"\nview = "e"\nlock = "r"\npause = "n"\njobs = "t"\n')
    async with dashboard((120, 36)) as screen:
        screen.show(*minute(1))
        assert screen.app.config_file.problem is None
        await screen.press("e")
        await screen.see("Every GPU")
        await screen.press("f3")
        await screen.see("newest first")


@in_event_loop
async def test_a_narrow_terminal_scrolls_to_the_columns():
    async with dashboard((40, 16)) as screen:
        await screen.press("f2")
        await screen.see("Theme")
        await screen.press("shift+tab")
        await screen.see(r"(?s)Process columns.*\[x\] user")


def test_the_manual_lists_every_action_that_can_be_moved():
    listed = Path(__file__).parents[2].joinpath("docs/settings.md").read_text("utf-8").split("| Where |")[1]
    assert set(re.findall(r"`(\w+)`", listed)) == {name for name, key in DECLARED.items() if not key.fixed}


def test_a_file_that_goes_bad_is_read_only_or_is_a_link_is_respected(path, tmp_path):
    file = ConfigFile()
    path.write_text("theme =")
    file.choose(view="all")
    file.close()
    assert path.read_text() == "theme ="

    path.unlink()
    path.symlink_to(dotfile := tmp_path / "dotfile")
    choose(view="all")
    dotfile.chmod(0o444)
    assert choose(view="none").problem is None
    assert path.is_symlink() and dotfile.read_text() == 'view = "all"\n'


def test_a_home_that_cannot_be_written_is_no_error(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "file"))
    assert (choose(view="all").values.view, ConfigFile().problem) == ("all", None)


def test_the_dashboard_starts_on_a_bad_file_and_a_flag_beats_the_file(path, terminal):
    path.write_text(text := 'sort = "pid"\ntheme = "nord"\nview = "lnks"\n')
    screen = terminal(None, "--demo", "--sort", "SM", "--theme", "terminal", size=(200, 30))
    screen.see(r"(?s)SM▾.*config\.toml: view: there is no\s+'lnks'")
    screen.type("vq")
    assert screen.finish() == 0 and b"48;5" not in screen.output and path.read_text() == text

    screen = terminal(None, "--demo", "--theme", "zzz")
    assert screen.finish() == 2 and "--theme: there is no 'zzz'. Choose from: terminal" in screen.screen()


@in_event_loop
async def test_in_every_theme_the_pens_differ_from_each_other():
    async with dashboard() as screen:
        for name in BUILTIN_THEMES:
            screen.app.set_reactive(type(screen.app).theme, name)
            pens = [
                colour for key, colour in screen.app.get_css_variables().items() if key.startswith("pen-")
            ]
            assert len(set(pens[:6])) == 6, name
