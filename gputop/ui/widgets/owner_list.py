"""One GPU's memory as a bar and a list: each process, what none of them explains, and what is free."""

from gputop.analysis.choice import room_mib
from gputop.analysis.jobs import total
from gputop.analysis.owners import bands, unexplained_mib
from gputop.formatting.text import count
from gputop.formatting.units import UNKNOWN, format_pid, format_reading
from gputop.model import Gpu, Process, Snapshot
from gputop.output.process_text import halted
from gputop.ui import theme
from gputop.ui.lines import Line, Run, clip, line_width
from gputop.ui.owner_marks import OTHERS, UNEXPLAINED, OwnerMarks
from gputop.ui.process_list import fitted_name, name_of
from gputop.ui.widgets.stacks import stacked_bar

_LISTED = 8


def owner_lines(gpu: Gpu, marks: OwnerMarks, host: Snapshot, width: int, lettered: bool) -> list[Line]:
    if gpu.error:
        return [[("Unknown while the GPU cannot be read.", theme.FAINT)]]
    held, lines = marks.of_gpu(gpu), []
    if gpu.memory_used_mib is not None and gpu.memory_total_mib:
        parts = bands(held.split, held.keys, gpu.memory_used_mib)
        lines.append(stacked_bar(parts, held.marks, gpu.memory_total_mib, width, lettered))
    processes = sorted(gpu.processes, key=lambda process: -(process.memory_mib or 0))
    for process in processes[:_LISTED]:
        lines.append(_process_line(process, marks.of_process(process).run(1, lettered), width))
    if rest := processes[_LISTED:]:
        mib = total(process.memory_mib for process in rest)
        lines.append(
            _line(OTHERS.run(1, lettered), mib, f"{count(len(rest), 'smaller process')}; f lists them")
        )
    if unexplained := unexplained_mib(gpu):
        lines.append(_line(UNEXPLAINED.run(1, lettered), unexplained, _why_unexplained(gpu)))
    return [*lines, _line(("·", theme.FRAME), room_mib(gpu, host), "free")]


def _line(mark: Run, mib: float | None, text: str) -> Line:
    return [mark, (f" {format_reading(mib, 'MiB'):>11}  ", theme.STRONG), (text, theme.FAINT)]


def _process_line(process: Process, mark: Run, width: int) -> Line:
    line = _line(mark, process.memory_mib, f"PID {format_pid(process.pid):<7} ")
    line.append((f"{clip(process.user or UNKNOWN, 10):<10} ", theme.PLAIN))
    rank = None if process.rank is None else f"rank {process.rank}"
    remark = ", ".join(filter(None, (rank, halted(process))))
    room = max(width - line_width(line) - len(remark) - 2, 1)
    return [*line, (fitted_name(name_of(process), room), theme.PLAIN), (f"  {remark}", theme.FAINT)]


def _why_unexplained(gpu: Gpu) -> str:
    if not gpu.processes_listed:
        return "whose is unknown: the list of processes cannot be read"
    if any(process.memory_mib is None for process in gpu.processes):
        return "whose is unknown: the driver does not say what each process holds"
    return "no listed process explains this"
