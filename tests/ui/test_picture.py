"""The main screen's charts, marks, views and ways of choosing."""

import re

import pytest

from tests.analysis.feed import IDLE
from tests.ui.harness import dashboard, in_event_loop
from tests.ui.made_up import minute


def plotted(screen, left, right):
    """For the oldest and the newest column of the chart between these columns, the rows that it marks."""
    rows = [row[left:right] for row in screen.text().splitlines() if re.match(r"│[ \d]{3}[┤│]", row)]
    rows = [" " * len(row) if "━" in row else row for row in rows]
    marked = [[y for y, row in enumerate(rows) if row[x] not in " ⢂"] for x in range(right - left)]
    columns = [column for column in marked if column]
    return columns[0], columns[-1], len(rows) - 1


@in_event_loop
async def test_charts_rise_with_their_readings_and_the_bar_shows_memory_in_use():
    async with dashboard((120, 36)) as screen:
        screen.add(IDLE, times=20, memory_used_mib=8000)
        await screen.see(r" ■·{8,} +7\.8/79\.6 +71\.8 ")
        screen.add(times=20, memory_used_mib=80_000, utilization=99, sm_activity=99, power_w=695)
        await screen.see(r"·▁+.?▇+ +■{8,}░+ +78\.1/79\.6 +1\.5 ")
        old, new, bottom = plotted(screen, 5, 37)
        assert (old, new) == ([bottom], list(range(bottom + 1)))
        old, new, _ = plotted(screen, 71, 117)
        assert old[-1] == bottom and old[0] >= bottom - 1 and new == [1]  # beneath its legend
        await screen.see(r"⠉ │\n(.*⢂ │\n){4,}")  # utilisation is shaded
        await screen.press("g")
        await screen.see(r"100┤ +[⠁-⣿]+│")  # plotext's: only the recent part is at the top


@in_event_loop
async def test_rows_are_marked_and_f_keeps_the_selected_gpus():
    async with dashboard((120, 36)) as screen:
        screen.show(*minute(8))
        await screen.see(r"finetune.* stalled 12m")
        await screen.see(r"ipykernel.* idle 12m")
        assert re.findall(r"│▌ +(\d) ", screen.text()) == ["0", "0"]
        await screen.press("f", "f")  # by now it knows who is watching
        mine, idle, other = (screen.style_of(text) for text in ("7b.yaml", "-m ipykernel", "vllm serve"))
        assert mine.bold and idle.dim and not (other.bold or other.dim)
        await screen.press("f")
        await screen.see("2 of 7 processes  GPU 0")
        await screen.press("1")
        await screen.see(r"(?s)1 of 7 processes  GPU 1.*vllm")


@in_event_loop
async def test_v_goes_through_the_views():
    async with dashboard((120, 36)) as screen:
        screen.show(*minute(8))
        for pattern in (r"(?s)Every GPU.*▸0 busy.* 7 free", r"(?s)PCIe.*GiB/s.*in +2\.9 GiB/s.*not reported"):
            await screen.press("v")
            await screen.see(pattern)
        await screen.press("v")
        await screen.see_no("┤")
        await screen.press("v")
        await screen.see("Memory, GPU 0")


@in_event_loop
async def test_a_gpu_above_nine_is_chosen_by_number_and_a_long_table_scrolls_to_it(monkeypatch):
    monkeypatch.setattr("gputop.ui.shown_host._NEXT_DIGIT_S", 100)
    async with dashboard((60, 20)) as screen:
        screen.show(*minute(16))
        await screen.see_no(" 15 free")
        await screen.press("1", "5")
        await screen.see("▸15 free")
        await screen.press("3")  # there is no GPU 153
        await screen.see("▸ 3 light")


@in_event_loop
async def test_the_sort_menu_the_palette_and_the_mouse():
    async with dashboard((120, 36)) as screen:
        screen.show(*minute(8))
        await screen.press("f6")
        await screen.see("Sort by")
        await screen.press("home", "down", "enter")
        await screen.see(r"(?s)PID▴.*1000 .*1001 .*1010 ")
        await screen.click("CPU  ")
        await screen.see("CPU▾")
        await screen.click("CPU▾")
        await screen.see(r"(?s)CPU▴.*sweep.*pretrain")
        await screen.click("train_vit")
        await screen.see("▸ 3 ")
        await screen.click("hot 12m")
        await screen.see("▸ 5 ")
        await screen.press("v")
        await screen.click("6 free  0%")
        await screen.see("▸ 6 ")
        await screen.click("help")
        await screen.see("Help: keys")
        await screen.press("escape", "ctrl+p", *"events")
        await screen.see(r"events.*\n.*\n?.*\n?.*Events: states")
        await screen.press("enter")
        await screen.see("newest first")


@in_event_loop
async def test_the_help_fits_its_keys_on_one_page_by_topic():
    async with dashboard((120, 36)) as screen:
        screen.add()
        await screen.press("?")
        await screen.see(r"(?s)Moving +Locks and signals.*Processes.*Draw the screen again.*States")
        await screen.pilot.resize_terminal(80, 24)
        await screen.see(r"Moving +│.*\n│ ↑ k +Select the row above")


@in_event_loop
async def test_while_text_is_typed_the_footer_lists_only_keys_that_work():
    async with dashboard((200, 36)) as screen:
        screen.add()
        await screen.press("/")
        await screen.see(r"Find:.*\n \^p commands  Esc cancel\Z")
        await screen.press("enter")
        await screen.see("/ find")


@in_event_loop
async def test_a_short_history_is_led_up_to_by_dots_and_a_gap_stays_blank():
    async with dashboard((200, 55)) as screen:
        samples = minute(1)
        screen.show(samples[0])
        await screen.see(r"▸ 0 +busy.*%  ·{10,}[▁-▇]  ")
        screen.app.ascii_only = True
        screen.show(samples[1])
        await screen.see(r"> 0 +busy.*% {10,}\S{1,4}  A")
        screen.app.ascii_only = False
        screen.show(*samples[2:4], *samples[11:])
        await screen.see(r"▸ 0 +busy.*%  [▁-▇]+ +[▁-▇]+  ■")


@in_event_loop
async def test_a_remark_loses_its_age_whole_and_never_a_digit_of_it():
    async with dashboard() as screen:
        screen.show(*minute(3))
        seen = set()
        for width in range(56, 100, 4):
            await screen.pilot.resize_terminal(width, 24)
            seen.add((await screen.see(rf"(?m)^(?=.{{{width}}}$).* 1020 .*  (stall.*) │$"))[1])
        assert {"stalled", "stalled 12m"} <= seen and not any(re.search(r"\d…", text) for text in seen)


@in_event_loop
async def test_borders_go_before_rows_do():
    async with dashboard((80, 12)) as screen:
        screen.show(*minute(8))
        await screen.see(r"(?s)\A.*node17[^╭]*STATE.*▸ 0 busy.*PID.* 1010 ")


def test_textuals_own_screenshot_shows_the_dashboard(terminal, tmp_path):
    variables = ("env", "TEXTUAL_SCREENSHOT=2", f"TEXTUAL_SCREENSHOT_LOCATION={tmp_path}")
    assert terminal(None, "--demo", "--theme", "nord", wrapper=variables).finish() == 0
    (picture,) = tmp_path.glob("*.svg")
    assert "STATE" in picture.read_text("utf-8") and "pretrain" in picture.read_text("utf-8")


@pytest.mark.parametrize("no_color", [False, True])
@in_event_loop
async def test_a_menus_cursor_shows_on_the_terminals_own_colours(monkeypatch, no_color):
    monkeypatch.setenv("NO_COLOR", "1") if no_color else monkeypatch.delenv("NO_COLOR", raising=False)
    async with dashboard() as screen:
        screen.add()
        await screen.press("f6")
        await screen.see("(?s)Its process ID.*Its age")
        chosen, other = screen.style_of("GPU memory that it holds"), screen.style_of("Its process ID")
        assert (chosen.underline and not other.underline) if no_color else chosen.bgcolor != other.bgcolor
