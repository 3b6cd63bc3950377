"""The commands on a host with only AMD's GPUs, and on one with NVIDIA's too."""

import json
import os
import subprocess
from pathlib import Path

import pytest

import gputop
from tests.amd.conftest import APU, MIB, H, write
from tests.rig import GPUTOP, Terminal

SHOW = (
    "--",
    "sh",
    "-c",
    'echo "${ROCR_VISIBLE_DEVICES-no} ${HIP_VISIBLE_DEVICES-no} ${CUDA_VISIBLE_DEVICES-no}"',
)


def shown(done):
    return [(gpu["index"], gpu["vendor"]) for gpu in json.loads(done.stdout)["gpus"]]


@pytest.fixture
def host(sysfs):
    """An APU, which ROCm counts first; a card with a UUID; and one without."""
    sysfs.card(0, 1, APU)
    sysfs.card(1, 3, {"unique_id": "00000000000000aa"})
    sysfs.card(2, 4)
    sysfs.rocm(1, 3, 4)
    return sysfs


def test_a_mixed_host_shows_amd_only_when_asked_and_numbers_it_last(host, machine):
    rig = machine("h100")
    host.nvidia_on_the_bus()
    amd = [(1, "amd"), (2, "amd"), (3, "amd")]
    assert shown(host.gputop("status", "--json", "--gpu", "all", rig=rig)) == [(0, "nvidia")]
    assert shown(host.gputop("status", "--json", "--vendor", "all", rig=rig)) == [(0, "nvidia"), *amd]
    assert shown(host.gputop("--vendor", "amd", "status", "--json", "--gpu", "1-3", rig=rig)) == amd
    assert (
        host.gputop("pick", "--vendor", "all", "--count", 2, *SHOW, rig=rig).stdout
        == "GPU-00000000000000aa,2 no no\n"
    )
    assert "3 of one vendor" in host.gputop("pick", "--vendor", "all", "--count", 4, rig=rig).stderr


def test_a_broken_nvidia_driver_is_not_hidden(host):
    host.nvidia_on_the_bus()
    for flags in ((), ("--vendor", "all")):
        done = host.gputop("status", *flags)
        assert done.returncode == 3 and "NVIDIA driver is not loaded" in done.stderr
    with pytest.raises(gputop.GputopError, match="NVIDIA"):
        gputop.snapshot()


def test_an_integrated_gpu_alone_needs_the_flag(sysfs):
    sysfs.card(0, 1, APU)
    done = sysfs.gputop("status")
    assert done.returncode == 3 and "--vendor amd" in done.stderr


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "GPU-00000000000000aa"),
        ({"ROCR_VISIBLE_DEVICES": "0,2"}, "2"),
        (
            {"ROCR_VISIBLE_DEVICES": "2,GPU-00000000000000aa", "HIP_VISIBLE_DEVICES": "1"},
            "GPU-00000000000000aa",
        ),
        ({"CUDA_VISIBLE_DEVICES": "2"}, "2"),
    ],
)
def test_pick_counts_as_rocm_does_and_sets_its_variable(host, variables, expected):
    assert host.gputop("pick", *SHOW, **variables).stdout == f"{expected} no no\n"


def test_an_apu_has_room_in_its_own_memory_and_in_what_it_may_borrow(sysfs):
    sysfs.card(0, 1, APU | {"mem_info_gtt_total": 120 * MIB})  # 412 MiB of its own, and 100 more
    pick = ("pick", "--vendor", "amd", "--memory")
    assert [sysfs.gputop(*pick, size).returncode for size in ("510MiB", "520MiB")] == [0, 1]
    assert "that can hold" not in sysfs.gputop(*pick, "600MiB").stderr


def test_an_apus_missing_total_is_not_made_up(sysfs):
    sysfs.card(0, 1, APU | {"mem_info_vram_total": None})
    (gpu,) = json.loads(sysfs.gputop("status", "--json", "--vendor", "amd").stdout)["gpus"]
    assert (gpu["memory_used_mib"], gpu["memory_total_mib"]) == (100, None)


def test_what_hides_a_card_is_named(sysfs):
    sysfs.card(0, 3)
    done = sysfs.gputop("status", "--gpu", "visible", HIP_VISIBLE_DEVICES="5")
    assert "HIP_VISIBLE_DEVICES names no GPU" in done.stderr
    sysfs.rocm()
    assert "ROCm does not offer GPU 0" in sysfs.gputop("pick").stderr
    with pytest.raises(gputop.GputopError, match="ROCm does not offer GPU 0"):
        gputop.measure()


def test_run_and_record_work_with_no_nvidia_driver(host, tmp_path):
    summary, recording = tmp_path / "run.json", tmp_path / "run.db"
    done = host.gputop(
        "run", "--output", summary, "--record", recording, "--stall-timeout", "1m", "--", "sleep", 0.5
    )
    assert done.returncode == 0 and "cannot work on AMD GPUs" in done.stderr
    written = json.loads(summary.read_text())
    assert [gpu["power_mean_w"] for gpu in written["gpus"]] == [30.5, 30.5]
    assert host.gputop("report", recording).stdout.count("RX Test") >= 2


@pytest.mark.parametrize("words", [("lock", "--clock", 900), ("tune", "--", "true"), ("unlock",)])
def test_a_change_is_refused_in_one_line(host, words):
    done = host.gputop(words[0], "--gpu", 1, *words[1:])
    assert (
        done.returncode
        and done.stderr == "gputop: GPU 1 cannot be changed: AMD GPUs are read-only in gputop.\n"
    )


def test_the_library_measures_and_refuses_a_lock(host):
    with gputop.measure(gpus=[2]) as window:
        pass
    assert [gpu.index for gpu in window.summary.gpus] == [1]
    with pytest.raises(gputop.GputopError, match="AMD GPUs are read-only"):
        gputop.FrequencyController(1)


def test_the_setting_changes_the_dashboard_and_no_script(host, machine):
    rig = machine("h100")
    write(Path(os.environ["XDG_CONFIG_HOME"]), {"gputop/config.toml": 'vendor = "amd"'})
    assert shown(host.gputop("status", "--json", rig=rig)) == [(0, "nvidia")]
    with Terminal(host.command(), rig.env, 120, 30) as terminal:
        terminal.see(r"1 +free +RX Test")
        terminal.type("L")
        terminal.see("GPU 1 cannot be changed: AMD GPUs are read-only in gputop")


def test_the_details_show_an_apus_own_figures(sysfs):
    sysfs.card(0, 1, APU)
    with Terminal(sysfs.command("--vendor", "amd"), dict(os.environ), 140, 60) as terminal:
        terminal.see("Radeon Graphics")
        terminal.type("g")
        for text in (
            "set aside for it",
            r"Hotspot temp\. +50°C",
            "Slows down at +100°C",
            "Borrowed RAM +20 MiB",
        ):
            terminal.see(text)


@pytest.mark.system
def test_the_installed_command_reads_the_real_paths_and_a_real_processs_files(sysfs, proc):
    sysfs.card(0, 3, {H + "temp1_input": 61_000})
    proc.opens(pid := proc.start("game"), 5, 1, memory_vram="640 MiB", engine_gfx="9 ns")
    binds = {sysfs.root / name: f"/sys/{name}" for name in ("class", "bus")}
    binds |= {proc.root / f"{pid}/{name}": f"/proc/{pid}/{name}" for name in ("fd", "fdinfo")}
    script = "".join(f"mount --bind {source} {target} && " for source, target in binds.items()) + 'exec "$@"'
    output = subprocess.check_output(["unshare", "-m", "sh", "-c", script, "sh", GPUTOP, "status", "--json"])
    (gpu,) = json.loads(output)["gpus"]
    assert (gpu["temperature_c"], [(p["pid"], p["memory_mib"]) for p in gpu["processes"]]) == (
        61,
        [(pid, 640)],
    )
