"""The processes of AMD cards, from DRM's files and ROCm's."""

import shutil
import time

import pytest

from gputop.analysis.analyser import Analyser
from gputop.sources.local.proc import procfs
from tests.helpers import eventually


@pytest.fixture
def clock(monkeypatch):
    real, skipped = time.monotonic, [0]
    monkeypatch.setattr(time, "monotonic", lambda: real() + skipped[0])
    return lambda seconds: skipped.__setitem__(0, skipped[0] + seconds)


def rows(source):
    return [{p.pid: (p.kind, p.memory_mib) for p in gpu.processes} for gpu in source.sample().gpus]


def test_each_byte_is_counted_once(sysfs, proc, watch):
    sysfs.card(0, 3)
    sysfs.card(1, 4)
    sysfs.rocm(4, 3)
    game, job, loader, unseen, vulkan = map(proc.start, ("game", "job", "loader", "unseen", "vulkan"))
    for descriptor in (5, 6):  # one client, twice
        proc.opens(game, descriptor, 1, memory_vram="2048 KiB", resident_vram="2 MiB", engine_gfx="9 ns")
    proc.opens(1, 9, 1, memory_vram="2 MiB", engine_gfx="9 ns")  # systemd keeps a copy
    proc.opens(game, 7, 2, memory_vram=3 * 2**20, memory_gtt="500 MiB")
    for pid in (job, loader):  # the child inherited them
        proc.opens(pid, 5, 3, memory_vram="4000 MiB")
        proc.opens(pid, 6, 4, bus=4, memory_vram="12 KiB")
    proc.opens(vulkan, 5, 5, bus=4, memory_vram="900 MiB", engine_compute="9 ns")
    sysfs.rocm_process(job, vram_1002=3990, vram_1001=0)
    sysfs.rocm_process(unseen, vram_1002=0, vram_1001=700)
    source = watch()
    assert rows(source) == [
        {game: ("graphics", 5), job: ("compute", 4000)},
        {unseen: ("compute", 700), vulkan: ("compute", 900)},
    ]
    first = source.sample().gpus[0]
    assert first.processes_listed and [process.command for process in first.processes] == ["game", "job"]


def test_a_share_comes_from_engine_time_which_rocm_lacks(sysfs, proc, watch, clock):
    sysfs.card(0, 3)
    sysfs.rocm(3)
    game, job = proc.start("game"), proc.start("job")
    sysfs.rocm_process(job, vram_1001=10)
    source, shares = watch(), []
    for seconds in (1000, 1400, 1300, 1500):  # it steps back once
        proc.opens(game, 5, 1, engine_gfx=f"{seconds * 10**9} ns")
        clock(1000)
        shares.append({process.pid: process.sm_percent for process in source.sample().gpus[0].processes})
    assert [share[game] for share in shares] == [None, 40, 0, 10]
    assert {share[job] for share in shares} == {None}


def test_a_hidden_process_makes_the_list_incomplete_and_ends_are_still_told(sysfs, proc, watch):
    sysfs.card(0, 3)
    sysfs.rocm(3)
    sysfs.rocm_process(job := proc.start("job"), vram_1001=5000)
    proc.denied.add(proc.start("another user's"))
    source, analyser = watch(), Analyser()
    (gpu,) = analyser.add(source.sample()).gpus
    assert (gpu.processes_listed, gpu.state, len(gpu.processes)) == (False, "parked", 1)
    shutil.rmtree(sysfs.root / f"class/kfd/kfd/proc/{job}")
    assert [event.kind for event in analyser.add(source.sample()).events] == ["process_end"]


def test_in_a_container_rocms_pids_name_no_bystander(sysfs, proc, watch, monkeypatch):
    monkeypatch.setattr(procfs, "in_pid_namespace", lambda: True)
    sysfs.card(0, 3)
    sysfs.rocm(3)
    sysfs.rocm_process(proc.start("bystander"), vram_1001=5000)
    (gpu,) = watch().sample().gpus
    assert (gpu.processes, gpu.processes_listed) == ((), False)


def test_the_search_stays_cheap_among_5000_and_still_finds_everyone(sysfs, proc, watch, clock):
    sysfs.card(0, 3)
    proc.pids |= set(range(2**22, 2**22 + 5000))
    old, source = proc.start("old"), watch()
    assert rows(source) == [{}]
    proc.searched.clear()
    young = proc.start("young")
    for _ in range(3):
        clock(1)
        source.sample()
    assert len(proc.searched) < 1200  # about 100 a second, and the first sample took some seconds at worst
    for client, pid in enumerate((old, young)):
        proc.opens(pid, 5, client, memory_vram="10 MiB")
    clock(4)
    assert young in rows(source)[0]
    eventually(lambda: clock(10) or old in rows(source)[0])
