"""An AMD card's figures and states, and what a bad file or a card that goes away costs."""

import os
import shutil

import pytest

from gputop.analysis.analyser import Analyser
from gputop.model import Gpu, quantities
from gputop.sources.local import pci, reader
from gputop.sources.local.amd import backend, cards
from tests.amd.conftest import APU, H, write
from tests.analysis.feed import HUNG, NO_GPM, Feed
from tests.helpers import eventually

FIGURES = dict(
    utilization=0,
    memory_utilization=0,
    memory_used_mib=100,
    memory_total_mib=16384,
    power_w=30.5,
    power_limit_w=250,
    temperature_c=45,
    memory_temperature_c=60,
    fan_percent=20,
    clock_mhz=700,
    clock_max_mhz=2400,
    memory_clock_mhz=1000,
    pcie_generation=3,
    pcie_width=8,
    ecc_corrected=5,
    ecc_uncorrected=0,
)


def known(gpu):
    return {name: getattr(gpu, name) for name in quantities(Gpu) if getattr(gpu, name) is not None}


def judged(source):
    return Analyser().add(source.sample()).gpus


def test_every_figure_and_no_other(sysfs, watch):
    sysfs.card(1, 3, {"unique_id": "ab12"})
    (gpu,) = judged(watch())
    assert known(gpu) == FIGURES
    assert (gpu.index, gpu.vendor, gpu.name, gpu.uuid) == (
        0,
        "amd",
        "AMD Radeon RX Test",
        "GPU-000000000000ab12",
    )
    assert (gpu.state, gpu.hotspot_temperature_c, gpu.memory_shared) == ("free", 50, False)


def test_an_instinct_has_other_sensors(sysfs, watch):
    gone = dict.fromkeys(
        [H + "power1_average", "pp_dpm_pcie", *(f"{H}temp1_{p}" for p in ("label", "input", "crit"))]
    )
    sysfs.card(1, 3, gone | {H + "power1_input": 175_000_000, H + "temp2_input": 95_000})
    (gpu,) = judged(watch())
    assert (gpu.power_w, gpu.temperature_c, gpu.pcie_generation, gpu.pcie_width) == (175, 95, 4, 16)
    assert gpu.state == "free"  # its limit is 110°C


def test_an_apu_comes_last_with_both_of_its_memories(sysfs, watch):
    sysfs.card(0, 1, APU)
    sysfs.card(1, 3)
    assert [gpu.memory_shared for gpu in watch().sample().gpus] == [False]
    _, apu = watch(vendor="amd").sample().gpus
    assert (apu.memory_shared, apu.memory_used_mib, apu.memory_total_mib) == (True, 100, 512)
    assert (apu.borrowed_ram_mib, apu.borrowable_ram_mib, apu.pcie_width) == (20, 8000, None)


def test_a_name_comes_from_the_systems_lists(sysfs, watch, tmp_path, monkeypatch):
    lists = {
        "amdgpu.ids": "1.0.0\nFFF0,\tC1,\tAMD Radeon RX One",
        "pci.ids": "1002  AMD\n\tfff0  Chip [Radeon Two]",
    }
    write(tmp_path, lists)
    monkeypatch.setattr(cards, "_MARKETING_NAMES", [tmp_path / "amdgpu.ids"])
    monkeypatch.setattr(pci, "_ID_LISTS", [tmp_path / "pci.ids"])
    pci.listed_name.cache_clear()
    sysfs.card(0, 3, {"product_name": "", "revision": "0xc1"})
    sysfs.card(1, 4, {"product_name": None})
    sysfs.card(
        2, 5, {"product_name": None, "uevent": "DRIVER=amdgpu\nPCI_ID=1002:FFF1\nPCI_SLOT_NAME=0000:05:00.0"}
    )
    sysfs.card(3, 6, {"uevent": "DRIVER=i915\nPCI_SLOT_NAME=0000:06:00.0"})
    assert [gpu.name for gpu in watch().sample().gpus] == [
        "AMD Radeon RX One",
        "AMD Radeon Two",
        "AMD GPU 1002:FFF1",
    ]


@pytest.mark.parametrize("text", [None, "", "\0\0\0", "N/A", "-1", "9" * 400, "a folder"])
def test_a_bad_file_costs_only_its_figure(sysfs, watch, text):
    bad = {"gpu_busy_percent": "utilization", H + "power1_cap": "power_limit_w", H + "pwm1": "fan_percent"}
    folder = sysfs.card(0, 3, dict.fromkeys(bad, None if text == "a folder" else text))
    write(folder, {H + "temp1_input": "45000\n" + "\0" * 4000})
    for name in bad if text == "a folder" else ():  # unreadable, even for root
        (folder / name).mkdir()
    assert known(watch().sample().gpus[0]) == {k: v for k, v in FIGURES.items() if k not in bad.values()}


def test_a_file_that_never_answers_costs_only_its_row(sysfs, watch, cleanup, monkeypatch):
    monkeypatch.setattr(reader, "_STARVED_S", 0)
    monkeypatch.setattr(reader, "_LONGEST_ROUND_S", 0.3)
    slow = sysfs.card(0, 3, {"gpu_busy_percent": None}) / "gpu_busy_percent"
    os.mkfifo(slow)
    cleanup.callback(lambda: os.close(os.open(slow, os.O_RDWR)))
    sysfs.card(1, 4)
    source = watch()
    eventually(
        lambda: (
            [(gpu.error_kind, gpu.power_w) for gpu in source.sample().gpus]
            == [("silent", None), (None, 30.5)]
        )
    )


def test_a_card_that_goes_away_keeps_its_row_and_comes_back_under_another_number(sysfs, watch, monkeypatch):
    monkeypatch.setattr(backend, "_FIND_EVERY_S", 0)
    gone = sysfs.card(0, 3)
    sysfs.card(1, 4)
    source = watch()
    source.sample()
    shutil.rmtree(gone)
    assert [gpu.state for gpu in judged(source)] == ["lost", "free"]
    for name in ("card0", "card0-DP-1"):
        shutil.rmtree(sysfs.root / "class/drm" / name)
    sysfs.card(0, 9, {H + "temp1_input": 30_000})  # another card takes its number
    sysfs.card(2, 3, {H + "temp1_input": 70_000})
    eventually(lambda: [gpu.temperature_c for gpu in source.sample().gpus] == [70, 45, 30])


def test_a_sleeping_cards_sensors_are_not_read(sysfs, watch, monkeypatch):
    folder = sysfs.card(0, 3, {"power/runtime_status": "suspended"})
    read, real = set(), pci.read_text
    monkeypatch.setattr(pci, "read_text", lambda path: read.add(path.rpartition("/")[2]) or real(path))
    source = watch(memory_interval=0.01)
    (gpu,) = judged(source)
    assert (gpu.state, gpu.name, known(gpu)) == ("asleep", "AMD Radeon RX Test", {})
    assert read <= {"vendor", "class", "version", "uevent", "product_name", "unique_id", "runtime_status"}
    write(folder, {"power/runtime_status": "active"})
    assert known(source.sample().gpus[0]) == FIGURES


@pytest.mark.parametrize(
    ("files", "state"),
    [
        ({H + "temp1_input": 92_000, H + "temp2_input": 105_000}, "free"),
        ({H + "temp1_input": 55_000, H + "temp2_input": 110_000}, "hot"),
        ({"ras/umc_err_count": "ue: 1\nce: 0"}, "fault"),
    ],
)
def test_trouble(sysfs, watch, files, state):
    sysfs.card(0, 3, files)
    assert judged(watch())[0].state == state


@pytest.mark.parametrize(("vendor", "states"), [("amd", ["light"]), ("nvidia", ["stalled"])])
def test_no_stall_is_named_where_the_thresholds_are_untried(vendor, states):
    feed = Feed(hidden=NO_GPM)
    feed.add(HUNG | {"vendor": vendor}, 120)
    assert feed.states == states
