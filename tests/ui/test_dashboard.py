"""What the main screen shows, and what its keys do."""

import re
import subprocess

import pytest

from tests.helpers import gputop
from tests.rig import ALL, GPUTOP
from tests.rig.machine import COMPUTE, GRAPHICS, MPS

DOWN, UP, RIGHT, END, ESC = "\x1b[B", "\x1b[A", "\x1b[C", "\x1b[F", "\x1b"


def highlighted(screen):
    """The text of the rows that are drawn in reverse."""
    rows = screen.screen().split("\n")
    return [row for y, row in enumerate(rows) if screen.display.cells.buffer[y][12].reverse and y]


def three_jobs(machine):
    rig = machine("h100", "h100")
    pids = {}
    for gpu, name, mib, sm in ((0, "alpha", 3000, 10), (1, "beta", 2000, 70), (0, "gamma", 1000, 40)):
        pids[name] = rig.spawn(f"/opt/env/bin/python {name}.py", SLURM_JOB_ID=str(mib + 7))
        rig.process(gpu, pids[name], mib, sm)
    return rig, pids


def test_the_figures_on_screen_are_the_drivers(machine, terminal):
    rig = machine("rtx4090")
    rig.load(0, "train")
    pid = rig.spawn("python train.py")
    rig.process(0, pid, 5120, sm=90)
    rig.process(0, rig.spawn("viewer"), 1024, kinds=COMPUTE | GRAPHICS)
    rig.process(0, rig.spawn("client"), 512, kinds=MPS)
    screen = terminal(rig, size=(200, 60))
    watts = round(rig.get(0, "watts"))
    screen.see(rf"0 +busy +96% .* 6\.5/24\.0 .* {watts}W +450W .* 68°C +54% +3105")
    screen.see(rf"{pid} +\w+ .* 5120 +5120 +90% +\d+% +\d+ +\d+s +■ python train\.py")
    screen.see(r"(?s)3 processes.*C\+G +1024 .*MPS +512 ")
    screen.see(r"RTX 4090 .*CPU +\d+% +RAM +\d+% .*load \d.*driver 580\.159\.04 +CUDA 13\.0")
    rig.set(0, temp=75)
    screen.see("75°C")


def test_eight_states_and_seven_processes_fit_in_80_by_24(machine, terminal):
    screen = terminal(machine("mixed"))
    states = ["busy", "busy", "stalled", "busy", "light", "parked", "hot", "free"]
    screen.see("".join(rf".. +{number} {state} .*\n" for number, state in enumerate(states)))
    screen.see(r"(?s)73800.*71200.*70950.*55300.*40100.*33000.*18400")
    screen.see(r"pretrain\.py --rank 1")
    screen.see("1 hot +1 stalled")
    screen.type("2")
    screen.see(r"GPU 2  stalled.*: \w")


@pytest.mark.parametrize(
    ("scene", "pattern"),
    [
        ("wsl", r"\d+ +\w+ +– +– .*python train\.py"),
        ("unified", r"(?s)shared +6\.8/.*GiB, shared.*train\.py 5\.1"),
        ("mig", r"(?s)0:4 MIG 1g\.10gb .* 6\.4/9\.8.* 1 +free.*0:4 +\d+ .*6600 .*shard 4"),
        ("container", r"4190001 +– +61000 .*other PID namespace"),
        ("lost", r"(?s)1 lost.*2 +lost .*fallen off the bus.*3 +busy"),
        ("old", r"(?s)GTX 1080.*5200 .*train\.py"),
    ],
)
def test_unusual_machines(machine, terminal, scene, pattern):
    terminal(machine(scene)).see(pattern)


def test_a_failed_reading_is_a_dash_and_costs_no_other(machine, terminal):
    rig = machine("h100")
    screen = terminal(rig)
    screen.see("72W +33°C")
    rig.fault(ALL, "nvmlDeviceGetTemperature", 999)
    screen.see("72W +– +345")


def test_sorting_finding_and_the_cursor(machine, terminal):
    rig, pids = three_jobs(machine)
    screen = terminal(rig)
    screen.see(r"(?s)python alpha\.py.*beta.*gamma")
    assert not highlighted(screen)
    screen.type(DOWN + DOWN)
    screen.see("▸ 1")
    assert "beta" in highlighted(screen)[0]

    rig.process(1, pids["beta"], 9000, 70)
    screen.see(r"(?s)beta.*alpha.*gamma")
    assert "beta" in highlighted(screen)[0]

    screen.type("ssS")
    screen.see(r"(?s)SM▴.*alpha.*gamma.*beta")
    screen.type("/slurm:1007\r")
    screen.see(r"(?s)1 of 3 processes.*gamma")
    assert "alpha" not in screen.screen() and not highlighted(screen)
    screen.type(ESC)
    screen.see("─ 3 processes")


def test_nothing_is_selected_once_the_process_ends_or_another_gpu_is_chosen(machine, terminal):
    rig, pids = three_jobs(machine)
    screen = terminal(rig)
    screen.see("gamma")
    screen.type(DOWN + RIGHT + "K")
    screen.see("Select a process first")
    screen.type(ESC)
    screen.see_no("Select a process")
    screen.type(DOWN)
    screen.see("▸ 0")
    rig.process(0, pids["alpha"], 0, kinds=0)
    screen.see_no("alpha")
    screen.type("K")
    screen.see("Select a process first")


def test_a_long_list_scrolls(machine, terminal):
    rig = machine("h100")
    for number in range(60):
        rig.process(0, rig.spawn(f"job-{number}"), 1000 - number)
    screen = terminal(rig)
    screen.see("job-0")
    screen.type(END)
    screen.see("job-59")
    assert "job-0" not in screen.screen()


def test_pause_holds_the_picture_while_sampling_goes_on(machine, terminal):
    rig, pids = three_jobs(machine)
    screen = terminal(rig, "--interval", "0.1")
    screen.see("gamma")
    screen.type("p")
    screen.see("PAUSED")
    rig.process(0, pids["gamma"], 4444)
    calls = rig.get(ALL, "calls")
    while rig.get(ALL, "calls") < calls + 150:
        screen.read(0.05)
    assert "4444" not in screen.screen()
    rig.process(0, pids["gamma"], 0, kinds=0)
    screen.type("pe")
    screen.see("ended, peak 4,444 MiB: python")


def test_the_details_of_a_gpu_and_a_process(machine, terminal):
    rig = machine("h100")
    rig.load(0, "train")
    rig.set(0, extra_mib=700, reasons=0x20)
    pid = rig.spawn("python train.py", RANK="3", API_KEY="hunter2")
    rig.process(0, pid, 5000, 90)
    screen = terminal(rig, size=(160, 50))
    screen.see("train.py")
    screen.type("g")
    for fact in ("slowed by heat", "SM occupancy +31%", "Unlisted memory +700 MiB", "NVLinks +18", "100┤"):
        screen.see(fact)
    screen.type("g" + DOWN + "\r")
    screen.see(r"(?s)5,000 MiB, peak 5,000 MiB.*Memory, GPU 0.*Directory +/.*Parents +\S+ \(\d+\).*RANK=3")
    assert "hunter2" not in screen.screen()
    rig.process(0, pid, 0, kinds=0)
    screen.see("its last figures")


def test_help_explains_keys_columns_and_states(terminal):
    screen = terminal(None, "--demo", size=(120, 100))
    screen.see("DEMO .*H100")
    screen.type("?")
    screen.see(r"(?s)Lock the selected GPU.*stalled +Utilisation near 100%.*UTIL +Share of time.*PEAK ")


def test_the_demo_needs_no_driver_and_its_lock_lowers_the_clock(terminal):
    screen = terminal(None, "--demo")
    before = int(screen.see(r"▸ 0 +busy .* (\d+)W .* 1980")[1])
    screen.type("c")
    screen.see("GPU clock")
    screen.type("900\r")
    screen.see(r"▸ 0 .* 900 lock")
    assert int(re.search(r"▸ 0 .* (\d+)W", screen.screen())[1]) < before
    assert "DEMO" in screen.screen()


def test_without_a_driver_it_says_so_and_never_falls_back_on_the_demo(terminal):
    screen = terminal(None)
    assert screen.finish() == 3
    assert "gputop --demo" in screen.screen() and "DEMO" not in screen.screen()


def test_output_that_cannot_be_written_is_no_crash():
    def run(redirection):
        command = ["sh", "-c", f'"$0" --demo {redirection}', GPUTOP]
        result = subprocess.run(command, capture_output=True, text=True)
        return result.returncode, result.stderr

    assert run(">&-") == (0, "")
    status, message = run(">/dev/full")
    assert status == 1 and re.fullmatch("gputop: cannot write the output: No space left.*\n", message)


def test_an_interval_of_years_is_refused():
    result = gputop(None, "--demo", "--interval", "999999999999d")
    assert result.returncode == 2 and "too long" in result.stderr


def test_default_flags_come_from_the_environment(machine, terminal):
    rig, _ = three_jobs(machine)
    rig.env["GPUTOP_OPTIONS"] = "--user nobody --gpu 1"
    terminal(rig).see(r"(?s)▸ 1 .*0 of 1 process +user nobody")


def test_a_click_selects_with_the_mouse_on(machine, terminal):
    screen = terminal(three_jobs(machine)[0], "--mouse")
    screen.see("gamma")
    row = next(y for y, text in enumerate(screen.screen().split("\n")) if "beta" in text)
    screen.type(f"\x1b[<0;20;{row + 1}M")
    screen.see("▸ 1")


def test_an_unreadable_process_list_is_not_called_empty(machine, terminal):
    rig = machine("h100")
    rig.fault(ALL, "nvmlDeviceGetComputeRunningProcesses", 999)
    screen = terminal(rig)
    screen.see("list of processes is unknown")
    assert "0 processes" not in screen.screen()
