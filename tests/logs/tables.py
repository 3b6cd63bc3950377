"""Made-up output of plain `nvidia-smi`, in the layouts of several drivers."""

from typing import NamedTuple

# The widths of the three columns. From 450 on, GPUs have a third row and processes have GI and CI.
LAYOUTS = {
    "390.87": (31, 22, 22),
    "470.82.01": (31, 22, 22),
    "535.104.05": (41, 22, 22),
    "590.48.01": (41, 24, 22),
}


class ShownGpu(NamedTuple):
    activity: str = "20%"
    memory: str = "1000MiB / 23034MiB"
    health: str = "N/A   50C    P0    30W /  72W"
    name: str = "NVIDIA L4"
    bus: str | None = None


def table(*gpus, date="Mon Mar  2 10:00:00 2026", driver="590.48.01", processes=(), mig=()):
    """A process is (GPU, PID, type, name, memory), with its GI last under MIG. A slice is (GPU, GI, MiB)."""
    widths, is_old = LAYOUTS[driver], driver < "450"
    width = sum(widths) + 2
    edge, border = f"+{'+'.join('-' * part for part in widths)}+", f"+{'-' * width}+"

    def row(left, middle, right):
        return f"|{left:<{widths[0]}}|{middle:>{widths[1] - 1}} |{right:>{widths[2] - 1}} |"

    def wide(text):
        return f"|{text:<{width}}|"

    lines = [f"{date}       "] if date else []
    lines += [
        border,
        wide(
            f" NVIDIA-SMI {driver}    Driver Version: {driver}" + ("" if is_old else "    CUDA Version: 12.2")
        ),
        f"|{edge[1:]}",
        row(" GPU  Name        Persistence-M", "Bus-Id        Disp.A", "Volatile Uncorr. ECC"),
        row(" Fan  Temp  Perf  Pwr:Usage/Cap", "Memory-Usage", "GPU-Util  Compute M."),
        *([] if is_old else [row("", "", "MIG M.")]),
        f"|{edge[1:-1].replace('-', '=')}|",
    ]
    for number, gpu in enumerate(gpus):
        lines += [
            row(f"{number:>4}  {gpu.name:<20}Off", f"00000000:{gpu.bus or f'0{number + 1}'}:00.0 Off", "0"),
            row(f" {gpu.health}", gpu.memory, f"{gpu.activity}      Default"),
            *([] if is_old else [row("", "", "Enabled" if mig else "N/A")]),
            edge,
        ]
    if mig:
        lines += [
            "",
            border,
            wide(" MIG devices:"),
            edge,
            row(" GPU  GI  CI  MIG", "Memory-Usage", "Shared"),
            edge,
        ]
        for device, (number, instance, mib) in enumerate(mig):
            lines += [
                f"|  {number}   {instance:>2}   0   {device}  |  {mib}MiB /  9728MiB  | 14   0 |  1   0 |",
                "|                  |  2MiB / 16383MiB  |        |             |",
                edge,
            ]
    lines += [
        " " * width,
        border,
        wide(" Processes:"),
        wide("  GPU   PID   Type   Process name"),
        wide("=" * width),
    ]
    for number, pid, kind, name, memory, *instance in processes:
        ids = "" if is_old else f"{instance[0]:>5}    0" if instance else "   N/A  N/A"
        lines.append(wide(f"{number:>5}{ids}{pid:>10}{kind:>7}   {name:<26}{memory:>10}"))
    return "\n".join([*lines, *([] if processes else [wide("  No running processes found")]), border, ""])


def loop(driver="590.48.01"):
    """Three tables, a minute apart: GPU 0 fills up while GPU 1 shows a desktop."""
    return "".join(
        table(
            ShownGpu(f"{20 * n}%", f"{1000 * n}MiB / 23034MiB", f"41%   5{n}C    P2    {30 * n}W /  72W"),
            ShownGpu("0%", "20MiB / 23034MiB"),
            date=f"Mon Mar  2 10:0{n}:00 2026",
            driver=driver,
            processes=[
                (0, 4242, "C", "...env/bin/python", f"{1000 * n - 9}MiB"),
                (1, 77, "G", "Web Content", "9MiB"),
            ],
        )
        for n in (1, 2, 3)
    )
