"""What is known about a host at one moment. Everything is frozen, and None means unknown.

The fields are the JSON keys. A number annotated with a `Quantity` is also picked up by the details screen,
recordings, reports and the exporter, so a new one needs only its field and its reader.
It may go anywhere after `KW_ONLY`. In a class without that, it goes last, so that no caller breaks.
"""

import dataclasses
import functools
import math
import zlib
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Final, NamedTuple, TypeVar

from gputop import states

# The `kind` of a row for all of a user's processes in one job. Its `pid` is a `group_key`, null in JSON.
GROUP = "group"
FIRST_GROUP_KEY = 2**31  # far above any PID
# A recording keeps a status as its place in this list, so a new one goes last.
PROCESS_STATUSES = ("running", "sleeping", "disk_sleep", "stopped", "zombie", "ended")


class ErrorKind:
    """The values of `error_kind`, which says what sort of `error` a GPU or a host has."""

    LOST: Final = "lost"  # the driver reports the GPU gone, so nothing runs on it
    SILENT: Final = "silent"  # the GPU does not answer, and may still be working
    UNREADABLE: Final = "unreadable"  # the driver refuses every call about the GPU
    STALE: Final = "stale"  # figures came from the GPU or the host, and have stopped
    DOWN: Final = "down"  # the host cannot be read


class Quantity(NamedTuple):
    """How to label a number, and which values it can really take."""

    label: str
    unit: str
    meaning: str
    high: float = math.inf
    low: float = 0
    counter: bool = False

    def allows(self, value: float) -> bool:
        return self.low <= value <= self.high and value != math.inf


def _percent(label: str, meaning: str) -> Quantity:
    return Quantity(label, "%", meaning, 100)


def _memory(label: str, meaning: str) -> Quantity:
    return Quantity(label, "MiB", meaning, 2**26)


def _watts(label: str, meaning: str) -> Quantity:
    return Quantity(label, "W", meaning, 10_000)


def _celsius(label: str, meaning: str) -> Quantity:
    return Quantity(label, "°C", meaning, 150, -50)


def _clock(label: str, meaning: str) -> Quantity:
    return Quantity(label, "MHz", meaning, 50_000)


def _rate(label: str, meaning: str) -> Quantity:
    return Quantity(label, "MiB/s", meaning, 2**24)


def _errors(label: str, meaning: str) -> Quantity:
    return Quantity(label, "", meaning, 2**48, counter=True)


Reading = float | None


@dataclass(frozen=True)
class Process:
    """A process on one GPU or MIG instance. `pid` and `start_time` together identify it."""

    pid: int
    start_time: float | None = None
    user: str | None = None
    command: str | None = None
    kind: str | None = None  # compute, graphics, compute+graphics, mps or GROUP
    _: KW_ONLY
    # The PID may belong to another namespace, so nothing is looked up under it and it takes no signal.
    foreign: bool = False
    job: str | None = None  # slurm:ID, docker:ID, podman:ID, containerd:ID or pod:NAME
    namespace: str | None = None  # the Kubernetes namespace of its pod
    slurm_id: str | None = None  # what squeue shows and scancel takes: `41_8` for a task of an array
    job_name: str | None = None  # the name of its Slurm job
    container: str | None = None  # the container, where `job` names the Slurm job or pod around it
    label: str | None = None  # what it is, where we recognise it: `notebook maps.ipynb`
    job_key: str | None = None  # opaque, and the same for exactly the processes of one job on this host
    rank: int | None = None
    local_rank: int | None = None  # among the `local_world_size` ranks that were started on this host
    local_world_size: int | None = None
    parent_pid: int | None = None
    status: str | None = None  # one of PROCESS_STATUSES
    idle_since: float | None = None  # since when it has run nothing on this GPU
    idle_began_earlier: bool = False  # we did not see it at work before that
    mig_uuid: str | None = None
    memory_mib: Annotated[Reading, _memory("GPU memory", "GPU memory that it holds")] = None
    memory_peak_mib: Annotated[Reading, _memory("Peak", "The most GPU memory that we saw it hold")] = None
    memory_growth_mib_s: Annotated[Reading, _rate("Growth", "Steady growth of its GPU memory, or 0")] = None
    sm_percent: Annotated[Reading, _percent("SM", "Share of time in which its kernels ran")] = None
    cpu_percent: Annotated[Reading, Quantity("CPU", "%", "CPU use; 100 is one core")] = None
    tree_cpu_percent: Annotated[
        Reading, Quantity("CPU with children", "%", "CPU use, with that of its children that are on no GPU")
    ] = None
    ram_mib: Annotated[Reading, _memory("RAM", "Resident host memory")] = None
    loaders: Annotated[Reading, Quantity("Loaders", "", "PyTorch data-loader workers among its children")] = (
        None
    )


@dataclass(frozen=True)
class MigInstance:
    """One slice of a GPU. Its processes are in the GPU's list, with this `uuid` as their `mig_uuid`."""

    index: int
    uuid: str
    name: str | None = None
    memory_used_mib: Annotated[Reading, _memory("Memory used", "Memory in use")] = None
    memory_total_mib: Annotated[Reading, _memory("Memory", "The instance's memory")] = None


@dataclass(frozen=True)
class Lock:
    """Settings that gputop changed on a GPU. A setting left alone is None."""

    status: str  # held, kept or left_behind
    user: str | None = None
    pid: int | None = None
    since: float | None = None
    clock_min_mhz: int | None = None
    clock_max_mhz: int | None = None
    memory_clock_mhz: int | None = None
    power_limit_w: float | None = None
    # Why not to trust it: the journal file is torn or foreign, or the card does not run at these settings.
    problem: str | None = None
    # The site's power limit, which root kept. Another lock on the GPU stays beneath it, and returns to it.
    baseline_w: float | None = None
    held_back: str | None = None  # the throttle reason that keeps a working card below its locked clock


@dataclass(frozen=True)
class Allocation:
    """Whom Slurm gave a GPU to. All of it is unknown where Slurm hides other users' jobs."""

    job: str | None = None  # as `Process.slurm_id` has it
    user: str | None = None
    since: float | None = None  # when the job started


@dataclass(frozen=True)
class Event:
    """Something that happened. It is in one snapshot only: the first after it happened."""

    time: float
    kind: str  # state, xid, lock, memory_full, host, process_start or process_end
    text: str  # a whole statement, without the GPU's number
    gpu_index: int | None = None
    gpu_uuid: str | None = None
    pid: int | None = None
    user: str | None = None  # whose process started or ended
    state: str | None = None  # for the kind `state`: the one that the GPU entered
    while_full: bool | None = None  # for the kind `process_end`: whether the GPU's memory was full


@dataclass(frozen=True)
class Gpu:
    """One GPU. While it has an `error` it has no readings, so that old ones never pass for fresh."""

    index: int
    uuid: str | None = None
    name: str | None = None
    sampled_at: float | None = None  # when it last answered
    _: KW_ONLY
    vendor: str = "nvidia"  # the default is right for files and hosts of releases that knew no other
    minor_number: int | None = None  # the N of /dev/nvidiaN, which Slurm counts by. It need not be `index`
    runtime_numbers: tuple[int, ...] = ()  # what ROCm calls it, or its partitions; none if ROCm cannot use it
    error: str | None = None
    error_kind: str | None = None  # an ErrorKind, where the source knows it

    state: str = states.UNKNOWN  # a snapshot from a newer release may carry another name
    reason: str | None = None
    state_since: float | None = None
    state_began_earlier: bool = False  # it was already in this state when we first looked
    state_unconfirmed: bool = False  # an alarm from so short a look that a passing pause could explain it
    momentary_state: str | None = None  # what this sample alone suggests, where that is not `state`
    dropped: tuple[str, ...] = ()  # why readings that cannot be true were made unknown
    failed: tuple[str, ...] = ()  # readings that the driver failed to give, as opposed to not having them

    utilization: Annotated[Reading, _percent("Utilisation", "Share of time in which any kernel ran")] = None
    sm_activity: Annotated[Reading, _percent("SM activity", "Share of SMs that had work")] = None
    sm_occupancy: Annotated[Reading, _percent("SM occupancy", "Share of warp slots in use")] = None
    tensor_activity: Annotated[Reading, _percent("Tensor activity", "Share of tensor cycles in use")] = None
    dram_activity: Annotated[Reading, _percent("DRAM activity", "Share of memory bandwidth in use")] = None
    memory_utilization: Annotated[
        Reading, _percent("Memory controller", "Share of time in which memory was read or written")
    ] = None
    encoder_utilization: Annotated[Reading, _percent("Encoder", "Video encoder utilisation")] = None
    decoder_utilization: Annotated[Reading, _percent("Decoder", "Video decoder utilisation")] = None

    memory_used_mib: Annotated[Reading, _memory("Memory used", "Memory in use, as nvidia-smi counts it")] = (
        None
    )
    memory_total_mib: Annotated[Reading, _memory("Memory", "All of the card's memory")] = None
    memory_reserved_mib: Annotated[Reading, _memory("Reserved", "Memory that the driver keeps")] = None
    # The most in use since the sample before, where memory is read more often than the rest.
    memory_spike_mib: float | None = None
    # Unified memory: the total is the host's RAM, and `memory_used_mib` is the sum of the GPU's processes.
    # On an AMD APU both are instead those of the RAM that is set aside for it.
    memory_shared: bool = False
    borrowed_ram_mib: float | None = None  # host RAM that it uses beside its own memory: AMD's GTT
    borrowable_ram_mib: float | None = None

    power_w: Annotated[Reading, _watts("Power", "Power draw")] = None
    power_limit_w: Annotated[Reading, _watts("Power limit", "The power limit in force")] = None
    energy_j: Annotated[
        Reading, Quantity("Energy", "J", "Energy used since the driver loaded", counter=True)
    ] = None
    temperature_c: Annotated[Reading, _celsius("Temperature", "Core temperature")] = None
    memory_temperature_c: Annotated[Reading, _celsius("Memory temp.", "Memory temperature")] = None
    hotspot_temperature_c: float | None = None
    temperature_limit_c: float | None = None  # the `temperature_c` at which it slows down
    fan_percent: Annotated[Reading, Quantity("Fan", "%", "Intended fan speed; it may pass 100", 200)] = None

    clock_mhz: Annotated[Reading, _clock("Clock", "The clock that the GPU runs at")] = None
    clock_max_mhz: Annotated[Reading, _clock("Top clock", "The highest clock that it can run at")] = None
    memory_clock_mhz: Annotated[Reading, _clock("Memory clock", "The clock that the memory runs at")] = None
    pstate: Annotated[Reading, Quantity("P-state", "", "Performance state, from 0 (fastest)", 15)] = None
    throttle_reasons: tuple[str, ...] | None = None  # keys of THROTTLE_REASONS

    pcie_generation: Annotated[Reading, Quantity("PCIe generation", "", "Link generation", 10, 1)] = None
    pcie_width: Annotated[Reading, Quantity("PCIe lanes", "", "Link width", 32, 1)] = None
    pcie_tx_mib_s: Annotated[Reading, _rate("PCIe out", "Traffic sent over PCIe")] = None
    pcie_rx_mib_s: Annotated[Reading, _rate("PCIe in", "Traffic received over PCIe")] = None
    nvlink_count: Annotated[Reading, Quantity("NVLinks", "", "Number of NVLink links", 256)] = None
    nvlink_tx_mib_s: Annotated[Reading, _rate("NVLink out", "Traffic sent over NVLink")] = None
    nvlink_rx_mib_s: Annotated[Reading, _rate("NVLink in", "Traffic received over NVLink")] = None

    ecc_corrected: Annotated[Reading, _errors("ECC corrected", "Corrected errors since driver load")] = None
    ecc_uncorrected: Annotated[
        Reading, _errors("ECC uncorrected", "Uncorrected errors since driver load")
    ] = None
    remapped_rows: Annotated[Reading, _errors("Remapped rows", "Memory rows set aside as bad")] = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    recovery_action: str | None = None  # what the driver says it needs: `none`, `reset`, `reboot`...

    asleep: bool = False  # powered down. It has no readings, since taking them would wake it
    left_alone: bool = False  # idle, and not read for a while so that it can fall asleep
    compute_mode: str | None = None  # default, exclusive or prohibited
    mig_enabled: bool | None = None
    mig: tuple[MigInstance, ...] = ()
    lock: Lock | None = None
    allocation: Allocation | None = None
    processes: tuple[Process, ...] = ()
    processes_listed: bool = False  # False: the list could not be read, so an empty one proves nothing
    xids: tuple[int, ...] = ()  # the Xid errors that arrived since the sample before
    restarts: int = 0  # the resets and driver reloads that we have seen it come back from


class ThrottleReason(NamedTuple):
    """One cause that the driver can give for a clock below the top."""

    bit: int  # in the driver's mask, which nvidia-smi's logs carry too
    meaning: str


THROTTLE_REASONS = {
    "idle": ThrottleReason(0x1, "idle"),
    "application_clocks": ThrottleReason(0x2, "held by a clock setting"),
    "power_limit": ThrottleReason(0x4, "at its power limit"),
    "hardware_slowdown": ThrottleReason(0x8, "slowed by the hardware"),
    "sync_boost": ThrottleReason(0x10, "held down by a peer GPU"),
    "software_thermal": ThrottleReason(0x20, "slowed by heat"),
    "hardware_thermal": ThrottleReason(0x40, "slowed sharply by heat"),
    "power_brake": ThrottleReason(0x80, "slowed by the power supply's brake"),
    "display_clock": ThrottleReason(0x100, "held by the display clock"),
    "board_limit": ThrottleReason(0x200, "at a limit of the board"),
    "reliability": ThrottleReason(0x400, "held by the reliability policy"),
}


@functools.lru_cache(maxsize=64)
def throttle_reasons(mask: int) -> tuple[str, ...]:
    return tuple(name for name, reason in THROTTLE_REASONS.items() if mask & reason.bit)


@dataclass(frozen=True)
class Snapshot:
    """One host at one moment. A host that is down has an `error` and no GPUs."""

    host: str
    time: float  # Unix seconds, for labels
    # Seconds on a clock that never goes back, for durations. Only differences on one host mean anything.
    monotonic_s: float = 0.0
    interval_s: float | None = None  # when the next snapshot is due; much later than that is a gap
    _: KW_ONLY
    resumed: bool = False  # a gap ends here however short it was, as when a recording is appended to
    driver: str | None = None
    cuda: str | None = None
    error: str | None = None
    error_kind: str | None = None  # an ErrorKind, where the source knows it
    demo: bool = False
    read_by: str | None = None  # "nvidia-smi" for a host that has no gputop, of which less is known
    slurm_error: str | None = None  # why Slurm cannot be asked. A GPU with no `allocation` may then have one
    # How far the wall clock has jumped while we watched. A `start_time` is an identity, so it stays behind.
    clock_jump_s: int = 0
    cpu_percent: Annotated[Reading, _percent("CPU", "CPU use, over all cores")] = None
    ram_used_mib: Annotated[Reading, _memory("RAM used", "Host memory in use")] = None
    ram_total_mib: Annotated[Reading, _memory("RAM", "All of the host's memory")] = None
    swap_used_mib: Annotated[Reading, _memory("Swap used", "Swap in use")] = None
    swap_total_mib: Annotated[Reading, _memory("Swap", "All of the host's swap")] = None
    load: Annotated[Reading, Quantity("Load", "", "Load average over one minute")] = None
    events: tuple[Event, ...] = ()
    gpus: tuple[Gpu, ...] = ()


def error_cause(record: Gpu | Snapshot) -> str:
    """The `error`, to show after its kind: without that word, if it begins with it."""
    return (record.error or "").removeprefix(record.error_kind or "").lstrip(": ")


def gpu_key(gpu: Gpu) -> str:
    """What to file a GPU under. One that never answered, or comes from a log, may have no UUID."""
    return gpu.uuid or f"#{gpu.index}"


def group_key(user: str | None, job: str | None, namespace: str | None = None) -> int:
    """What to file a GROUP under, in place of the PID that it lacks."""
    owner = f"{user}\n{job}\n{namespace}" if namespace else f"{user}\n{job}"  # as recordings have it
    return zlib.crc32(owner.encode()) | FIRST_GROUP_KEY


def is_baseline(lock: Lock) -> bool:
    """Whether it is only the site's power limit, which stands in nobody's way."""
    if lock.baseline_w is None or lock.status != "kept":
        return False
    return (lock.power_limit_w, lock.clock_max_mhz, lock.memory_clock_mhz) == (lock.baseline_w, None, None)


def is_gap(earlier: Snapshot, later: Snapshot) -> bool:
    """Whether nobody was watching between two successive snapshots of a host."""
    elapsed = later.monotonic_s - earlier.monotonic_s
    overdue = earlier.interval_s is not None and elapsed > 2.5 * earlier.interval_s + 2
    return later.resumed or elapsed < 0 or overdue


def state_age_s(gpu: Gpu, snapshot: Snapshot) -> float:
    return 0.0 if gpu.state_since is None else max(0.0, snapshot.time - gpu.state_since)


@functools.cache
def quantities(record: type) -> dict[str, Quantity]:
    """The annotated numbers of a model class, by field name."""
    return {
        field.name: note
        for field in dataclasses.fields(record)
        for note in getattr(field.type, "__metadata__", ())
    }


_Record = TypeVar("_Record")
_new, _set = object.__new__, object.__setattr__


def build(record: type[_Record], values: dict[str, Any]) -> _Record:
    """`record(**values)`, unchecked and ten times as fast. The result owns `values`."""
    made = _new(record)
    _set(made, "__dict__", values)  # fields left out fall back on the class's defaults
    return made


def changed(record: _Record, **values: Any) -> _Record:
    """`dataclasses.replace`, unchecked and ten times as fast."""
    return build(type(record), record.__dict__ | values)
