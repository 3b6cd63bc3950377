"""What cells, times and turns mean."""

import pytest


def log(header, *rows):
    return "\n".join((header, *rows, ""))


def at(seconds):
    return f"2025/03/14 10:{seconds // 60:02.0f}:{seconds % 60:06.3f}"


def test_dmon(read):
    header = (
        "#Date       Time        gpu    pwr  gtemp  mtemp     sm    mem   mclk   pclk     fb \n"
        "#YYYYMMDD   HH:MM:SS    Idx      W      C      C      %      %    MHz    MHz     MB "
    )
    rows = [
        f" 20250314   10:00:0{second}   {gpu}   {100 + gpu}   40   -   9{second}   7   877   1530   1000 "
        for second in range(3)
        for gpu in (2, 3)
    ]
    result = read(log(header, *rows[:2], header, *rows[2:]))
    assert [(g.index, g.samples, g.utilization_mean, g.energy_j) for g in result.gpus] == [
        (2, 3, 91, 204),
        (3, 3, 91, 206),
    ]
    gpu = result.snapshots[0].gpus[0]
    assert (gpu.memory_utilization, gpu.memory_used_mib, gpu.clock_mhz) == (7, 1000, 1530)
    assert (gpu.temperature_c, gpu.memory_temperature_c, result.notes) == (40, None, "")


def test_dmon_with_gpm_metrics_gives_percent_and_mib_where_dcgmi_gives_ratios_and_bytes(read):
    result = read(
        log(
            "# gpu  pwr  sm  gract  smutil  smocc  mmaact   dram   fp16      pcitx      nvlrx",
            "# Idx    W   %  GPM:%   GPM:%  GPM:%   GPM:%  GPM:%  GPM:%  GPM:MiB/s  GPM:MiB/s",
            "    0   56   0      -       -      -       -      -      -          -          -",
            "    0  500  99     98      86     31      52     41      3        120      40000",
        ),
        interval=1,
    )
    gpu = result.snapshots[1].gpus[0]
    assert (gpu.sm_activity, gpu.sm_occupancy, gpu.tensor_activity, gpu.dram_activity) == (86, 31, 52, 41)
    assert (gpu.pcie_tx_mib_s, gpu.nvlink_rx_mib_s) == (120, 40_000) and "not used" not in result.notes


def test_dmon_with_no_times_gives_the_figures_that_need_none(read):
    text = log(
        "# gpu   pwr  temp    sm\n# Idx     W     C     %", "0 100 40 10", "0 200 41 30", "0 300 42 50"
    )
    result = read(text)
    (gpu,) = result.gpus
    assert (gpu.power_mean_w, gpu.duration_s, gpu.energy_j, gpu.seconds_by_state) == (200, None, None, None)
    assert "--interval" in result.notes
    (gpu,) = read(text, interval=5).gpus
    assert (gpu.duration_s, gpu.energy_j) == (10, 2000)


def test_dmon_with_only_the_time_of_day_passes_midnight(read):
    result = read(log("#Time gpu pwr sm", "23:59:58 0 10 1", "23:59:59 0 10 1", "00:00:00 0 10 1"))
    assert (result.file.dated, result.gpus[0].energy_j, result.notes) == (False, 20, "")


def test_dcgmi(read):
    result = read(
        log(
            "#Entity   GPUTL   POWER     FBUSD   SMACT   SMOCC   PCITX     DVNAM\nID                 W",
            "GPU 1     N/A     N/A       N/A     N/A     N/A     N/A       Tesla T4",
            "GPU 1     98      312.125   4000    0.875   0.250   2097152   Tesla T4",
            "GPU-I 7   N/A     N/A       1000    0.500   0.250   0         Tesla T4",
        )
    )
    gpu = result.snapshots[1].gpus[0]
    assert (gpu.index, gpu.name, gpu.utilization, gpu.power_w) == (1, "Tesla T4", 98, 312.125)
    assert (gpu.sm_activity, gpu.sm_occupancy, gpu.pcie_tx_mib_s) == (87.5, 25, 2)
    assert result.gpus[0].samples == 2 and "Skipped 1 row" in result.notes


def test_absent_cells_are_unknown_and_senseless_ones_are_counted(read):
    cells = ["50", "[N/A]", "[Not Supported]", "[Unknown Error]", "", "inf", "-5", "101", "7 W", "#DIV/0!"]
    result = read(log("timestamp, utilization.gpu", *(f"{at(n)}, {cell}" for n, cell in enumerate(cells))))
    assert result.column("utilization") == [50] + [None] * 9
    assert "5 unreadable cells of 'utilization.gpu' as unknown (first at line 7: 'inf')" in result.notes


def test_units_are_converted_and_a_wrong_one_is_not_used(read):
    result = read(log("mem_used_gb,Power (mW),memory.total,Temperature [F]", "1.5,250000,2 GiB,100"))
    gpu = result.snapshots[0].gpus[0]
    assert (gpu.memory_used_mib, gpu.power_w, gpu.memory_total_mib) == (1536, 250, 2048)
    assert gpu.temperature_c is None and "not used: Temperature [F]" in result.notes


def test_the_best_power_column_that_has_values_is_used(read):
    header = "power.draw.instant [W], power.draw [W]"
    assert read(log(header, "1.50 W, 2.50 W")).column("power_w") == [2.5]
    assert read(log(header, "1.50 W, [N/A]")).column("power_w") == [1.5]
    assert "not used: Power" in read(log("power, Power", "1, 2")).notes


@pytest.mark.parametrize(
    ("name", "cell"), [("active", "0x0000000000000040"), ("hw_thermal_slowdown", "Active")]
)
def test_throttle_reasons_make_a_gpu_hot(read, name, cell):
    rows = (f"{at(n)}, 99, 90, {cell}" for n in range(20))
    result = read(log(f"timestamp, utilization.gpu, temperature.gpu, clocks_throttle_reasons.{name}", *rows))
    assert result.column("state")[-1] == "hot"


def test_a_lost_gpu(read):
    result = read(log("timestamp, power.draw", f"{at(0)}, 70 W", f"{at(1)}, [GPU is lost]"))
    assert result.column("state")[1] == "lost"


def test_a_gap_is_not_counted_and_a_slower_run_is_no_gap(read):
    seconds = [*range(20), *range(600, 1800, 60)]
    (gpu,) = read(log("timestamp, power.draw", *(f"{at(second)}, 100" for second in seconds))).gpus
    assert (gpu.duration_s, gpu.gap_s, gpu.energy_j) == (1740, 581, 100 * (19 + 1140))


@pytest.mark.parametrize(
    "walls",
    [
        ("03/30 01:40", "03/30 01:50", "03/30 03:00", "03/30 03:10"),
        ("03/30 01:50", "03/30 02:00", "03/30 02:10", "03/30 02:20"),  # a server on UTC
        ("10/26 02:40", "10/26 02:50", "10/26 02:00", "10/26 02:10"),
        ("10/26 02:40", "10/26 02:50", "10/26 03:00", "10/26 03:10"),
    ],
)
def test_summer_time_changes_no_duration(read, zone, walls):
    zone("CET-1CEST,M3.5.0,M10.5.0/3")
    (gpu,) = read(log("timestamp, power.draw", *(f"2025/{wall}:00, 1" for wall in walls))).gpus
    assert (gpu.duration_s, gpu.energy_j) == (1800, 1800)


def test_a_time_with_no_zone_is_local(read, zone):
    text = log("timestamp, power.draw", f"{at(0)}, 1")
    utc = read(text).summary.start_time
    zone("JST-9")
    assert read(text).summary.start_time == utc - 9 * 3600


def test_a_later_date_tells_the_day_from_the_month(read):
    rows = [f"01/02/2025 23:{n // 60:02}:{n % 60:02}, 1" for n in range(1500)]
    assert read(log("time, power", *rows, "02/02/2025 00:00:00, 1")).summary.start_time == 1738450800
    assert read(log("time, power", *rows, "01/03/2025 00:00:00, 1")).summary.start_time == 1735858800
    assert read(log("time, power", *rows), dates="month-first").summary.start_time == 1735858800


def test_what_excel_leaves_of_a_timestamp(read):
    result = read(log("timestamp,power.draw", "59:50.1,10", "59:55.1,10", "00:00.1,10"))
    assert (result.file.dated, result.gpus[0].energy_j) == (False, 100)
    minutes = log("timestamp,index,power.draw", *(f"14/03/2025 10:0{n // 12},0,10" for n in range(37)))
    assert "no seconds" in read(minutes).notes
    assert read(minutes, interval=5).gpus[0].energy_j == 1800


def test_a_round_that_lacks_a_gpu_is_not_guessed_at(read):
    rows = [f"{at(n + gpu / 500)}, {1000 * gpu}" for n in range(12) for gpu in range(3) if (n, gpu) != (5, 0)]
    result = read(log("timestamp, memory.used", *rows[1:-1]))
    assert [(gpu.samples, gpu.memory_peak_mib) for gpu in result.gpus] == [(10, 0), (10, 1000), (9, 2000)]
    assert "Skipped 4 rows" in result.notes


def test_headers_mark_the_rounds_of_a_loop_with_no_times(read):
    result = read(log("memory.used [MiB]", "1 MiB", "2 MiB") * 5)
    assert [(gpu.samples, gpu.memory_peak_mib) for gpu in result.gpus] == [(5, 1), (5, 2)]


def test_one_gpu_in_bursts_is_still_one(read):
    rows = (f"{at(60 * minute + second)}, 5" for minute in range(6) for second in range(4))
    assert len(read(log("timestamp, memory.used", *rows)).gpus) == 1


def test_hosts_are_kept_apart(read):
    rows = (
        f"{at(n - skew)},{host},0,{watts}"
        for n in range(3, 9)
        for host, skew, watts in (("a", 0, 1), ("b", 2, 2))
    )
    result = read(log("timestamp,hostname,index,power.draw", *rows))
    assert [(gpu.host, gpu.energy_j) for gpu in result.gpus] == [("a", 5), ("b", 10)] and not result.notes


def test_a_new_header_is_found_at_the_end_of_a_row_that_was_cut(read):
    result = read(
        log(
            "timestamp, utilization.gpu [%], power.draw [W]",
            f"{at(0)}, 10, 100.00",
            f"{at(1)}, 1timestamp, power.draw [W], utilization.gpu [%]",
            f"{at(2)}, 90.00, 30",
        )
    )
    assert (result.column("utilization"), result.column("power_w")) == ([10, 30], [100, 90])
    assert "Skipped 1 row" in result.notes


def test_a_column_that_names_the_gpu_wins_over_the_hosts(read):
    result = read(log("time,memory_used,gpu_mem_used", f"{at(0)},64000,400", f"{at(1)},64000,500"))
    assert (result.column("memory_used_mib"), result.notes) == ([400, 500], "Columns not used: memory_used.")


def test_small_bare_fractions_may_be_in_another_unit(read):
    text = log("time,gpu_load,mem_used", f"{at(0)},0.5,10.25", f"{at(1)},1.0,11.5")
    notes = read(text).notes
    assert "'gpu_load [ratio]'" in notes and "'mem_used [GiB]'" in notes
    result = read(text, columns="time,gpu_load [ratio],mem_used [GiB]")
    assert (result.column("utilization"), result.gpus[0].memory_peak_mib) == ([50, 100], 11_776)
    assert result.notes == read(log("time,gpu_load,mem_used", f"{at(0)},1,10", f"{at(1)},0,2.0")).notes == ""


def test_a_gpu_that_is_away_has_a_gap_while_the_others_have_none(read):
    rows = [f"{at(s)}, {gpu}, 100" for s in range(30) for gpu in (0, 1) if gpu == 0 or not 5 < s < 25]
    gpus = read(log("timestamp, index, power.draw", *rows)).gpus
    assert [(gpu.gap_s, gpu.energy_j) for gpu in gpus] == [(0, 2900), (20, 900)]


def test_what_follows_the_seconds_counts_even_within_one_minute(read):
    clocks = ("10:00:01 AM UTC 2025", "10:00:02 AM UTC 2025", "10:00:03 PM UTC 2025", "10:00:04 PM UTC 2026")
    result = read(log("time, memory.used", *(f"Fri Mar 14 {clock}, 1" for clock in clocks)))
    seconds = [snapshot.time - 1_741_946_400 for snapshot in result.snapshots]
    assert seconds == [1, 2, 3 + 12 * 3600, 4 + 12 * 3600 + 365 * 86_400]


@pytest.mark.parametrize(
    ("name", "first", "step", "duration_s"),
    [
        ("elapsed [s]", 40_000, 0.01, 0.02),  # as bare numbers, these would be a spreadsheet's days
        ("elapsed", 40_000, 0.01, 0.02),
        ("time [h]", 0, 0.25, 1800),
        ("elapsed_ms", 600_000_000, 500, 1),
        ("time (us)", 0, 500_000, 1),
    ],
)
def test_the_unit_of_a_time_column_is_obeyed(read, name, first, step, duration_s):
    result = read(log(f"{name}, index, power", *(f"{first + n * step}, 0, 1" for n in range(3))))
    assert (result.gpus[0].duration_s, result.file.dated) == (duration_s, False)


@pytest.mark.parametrize(
    ("name", "cell", "hours"),
    [
        ("time", "Fri Jan 10 09:00:00 PST 2025", -8),
        ("time", "Fri Jan 10 09:00:00 MSK 2025", 3),
        ("time", "2025-01-10 09:00:00 ACDT", 10.5),
        ("time", "Fri Jan 10 09:00:00 CST 2025", 8),  # the local zone has that name
        ("time_utc", "2025-01-10 09:00:00", 0),
        ("Time (UTC+5:30)", "2025-01-10 09:00:00", 5.5),
        ("Time (EST)", "2025-01-10 09:00:00", -5),
    ],
)
def test_a_zone_in_the_cell_or_the_header_is_obeyed(read, zone, name, cell, hours):
    zone("CST-8")
    result = read(log(f"{name}, power", f"{cell}, 1"))
    assert (result.summary.start_time, result.notes) == (1736499600 - hours * 3600, "")


def test_a_zone_that_could_be_anywhere_is_noted(read):
    assert "zone IST" in read(log("time, power", "Fri Jan 10 09:00:00 IST 2025, 1")).notes


def test_the_headroom_is_the_free_memory_at_the_peak(read):
    rows = ("40960, 100, 40276", "40960, 20480, 19897", "40960, 200, 40175")
    assert (
        read(log("index, memory.total, memory.used, memory.free", *(f"0, {r}" for r in rows)))
        .gpus[0]
        .memory_headroom_mib
        == 19897
    )


def test_a_line_in_place_of_a_lost_gpus_row(read):
    lost = "Unable to determine the device handle for GPU1: 0000:C1:00.0: Unknown Error"
    rows = (f"{at(0)}, 0, 70", f"{at(0)}, 1, 70", f"{at(1)}, 0, 70", lost, f"{at(2)}, 0, 70", lost)
    result = read(log("timestamp, index, power.draw", *rows))
    assert [snapshot.gpus[1].state == "lost" for snapshot in result.snapshots] == [False, True, True]
    assert ([gpu.samples for gpu in result.gpus], result.notes) == ([3, 1], "")
