"""Restore the GPUs that were left behind, and those that you kept. A living holder is never disturbed."""

import argparse
import os
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from gputop.analysis.neighbours import given_to_another
from gputop.commands.shared.consent import confirm_others, with_privilege
from gputop.commands.shared.options import add_flags
from gputop.commands.shared.targets import sample_before_change
from gputop.control import journal
from gputop.control.client.controller import ControllerClient
from gputop.control.settings import Refusal
from gputop.control.users import caller
from gputop.errors import GputopError, UsageError
from gputop.formatting.locks import describe, describe_lock
from gputop.formatting.terminal import warn
from gputop.jobs.slurm_gpus import ended_jobs_gpus, in_node_script, job_has_gpus, outside_the_job
from gputop.jobs.terminals import describe_holder
from gputop.model import Gpu, Lock, changed, is_baseline
from gputop.selection import select_gpus
from gputop.sources.local import list_gpus
from gputop.vendors import why_unchangeable

EXAMPLES = """\
  gputop unlock                   what was left behind, and what you kept
  gputop unlock --gpu 0           also a clock lock that another tool set, as with nvidia-smi -lgc
  gputop unlock --gpu 0 --force   also what another user kept
  gputop unlock --after-job       in Slurm's epilog: what the ended job left on its GPUs
"""


class _Target(NamedTuple):
    """A GPU to restore, and the lock that the journal has for it."""

    name: str
    uuid: str
    lock: Lock | None
    clear: bool = False  # whether to reset its clocks even if the journal has no lock of them


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, "--gpu", "--sudo", "--force")
    parser.add_argument(
        "--after-job",
        action="store_true",
        help="on an ended job's GPUs, restore what was left behind and what its Slurm user kept",
    )


def run(args: argparse.Namespace) -> int:
    job_user = _job_user(args) if args.after_job else None
    if job_user is not None:
        targets, failed = _left_by_job(args.gpu, job_user)
    else:
        targets, failed = _named(args) if args.gpu else (_abandoned(), False)
    if not targets:
        if not failed:
            print("Nothing to restore.")
        return int(failed)
    controller = ControllerClient()

    def restore(target: _Target) -> "Future[list[str]]":
        if job_user is not None:
            return controller.clean_up_after(target.uuid, job_user)
        return controller.unlock(target.uuid, clear=target.clear, force=bool(args.gpu) and args.force)

    try:
        failed |= not _unlock(controller, targets, restore, args.sudo)
    finally:
        controller.close()
    return int(failed)


def _abandoned() -> list[_Target]:
    """Works from the journal, so that a GPU which hides its UUID is not passed over in silence."""
    if problem := journal.obstacle():
        raise GputopError(f"no lock can be seen: {problem}.")
    names = {gpu.uuid: f"GPU {gpu.index}" for gpu in list_gpus()}
    targets = []
    for uuid, lock in sorted(journal.read_locks().items(), key=lambda item: names.get(item[0], item[0])):
        name = names.get(uuid, uuid)
        if lock.status == "held":
            print(f"{name} stays at {describe_lock(lock)}. {describe_holder(lock)}")
        elif is_baseline(lock) and lock.user != caller().name:
            print(f"{name} stays at {describe_lock(lock)}.")
        elif lock.status == "kept" and lock.user != caller().name:
            print(f"{name} stays at {describe_lock(lock)}. Ending that takes --gpu and --force.")
        else:
            targets.append(_Target(name, uuid, lock))
    return targets


def _job_user(args: argparse.Namespace) -> str:
    """The ended job's user. Outside Slurm it is empty, so that nothing which was kept is restored."""
    if args.force:
        raise UsageError("--after-job never ends another user's lock. Leave out --force.")
    user = os.environ.get("SLURM_JOB_USER", "")
    if not (user or args.gpu):
        raise UsageError("SLURM_JOB_USER is not set. Outside Slurm's epilog, --after-job needs --gpu.")
    return user


def _left_by_job(named: str | None, user: str) -> tuple[list[_Target], bool]:
    """The job's GPUs that have something to restore, and whether one of them could not be identified."""
    if not (locks := journal.read_locks()):
        return [], False  # after most jobs, so the driver is not even opened
    everything = list_gpus()
    targets, failed = [], False
    for gpu in select_gpus(named, everything) if named else ended_jobs_gpus(everything):
        if not gpu.uuid and locks.keys() - {known.uuid for known in everything}:
            warn(
                f"GPU {gpu.index} may still be locked, and cannot be read: {gpu.error}. See `gputop status`."
            )
            failed = True
        if not gpu.uuid or not (lock := locks.get(gpu.uuid)):
            continue
        if lock.status == "held" or is_baseline(lock) or (lock.status == "kept" and lock.user != user):
            print(f"GPU {gpu.index} stays at {describe_lock(lock)}.")
        else:
            stays = lock.power_limit_w == lock.baseline_w
            targets.append(
                _Target(f"GPU {gpu.index}", gpu.uuid, changed(lock, power_limit_w=None) if stays else lock)
            )
    return targets, failed


def _named(args: argparse.Namespace) -> tuple[list[_Target], bool]:
    """The GPUs that can be tried, and whether there were others."""
    minds_slurm = not (args.force or in_node_script())
    gpus = sample_before_change(gpus=args.gpu, ask_slurm=minds_slurm)
    obstacles = {gpu.index: _obstacle(gpu, args.force) for gpu in gpus}
    for obstacle in filter(None, obstacles.values()):
        warn(obstacle)
    free = [gpu for gpu in gpus if not obstacles[gpu.index]]
    # Putting back our own clock lock needs no leave. Clearing somebody else's might spoil their benchmark.
    unrecorded = [gpu for gpu in free if not (gpu.lock and gpu.lock.clock_min_mhz)]
    spared = _not_ours_in_slurm(unrecorded) if minds_slurm else {}
    for objection in spared.values():
        warn(f"{objection} Its clocks are left alone. To unlock them all the same, add --force.")
    confirm_others([gpu for gpu in unrecorded if gpu.index not in spared], force=args.force)
    targets = []
    for gpu in free:
        lock = gpu.lock
        if lock and is_baseline(lock) and lock.user != caller().name and not args.force:
            print(f"GPU {gpu.index} stays at {describe_lock(lock)}.")
            lock = None  # only another tool's clock lock is cleared
        if gpu.index not in spared or (lock and not lock.problem):
            targets.append(_Target(f"GPU {gpu.index}", gpu.uuid or "", lock, clear=gpu.index not in spared))
    return targets, len(free) < len(gpus) or not targets


def _not_ours_in_slurm(gpus: list[Gpu]) -> dict[int, str]:
    """A sentence, by index, for each GPU that Slurm has given to another user, or that is not our job's."""
    everything = list_gpus() if job_has_gpus() else None
    objections = {
        gpu.index: given_to_another(gpu, caller().name)
        or (outside_the_job([gpu], everything) if everything else None)
        for gpu in gpus
    }
    return {index: objection for index, objection in objections.items() if objection}


def _obstacle(gpu: Gpu, force: bool) -> str | None:
    lock = gpu.lock
    if refusal := why_unchangeable([gpu]):
        return refusal
    if not gpu.uuid:
        return f"GPU {gpu.index} cannot be unlocked: {gpu.error}. See `gputop status`."
    if lock and lock.status == "held":
        return f"GPU {gpu.index} is at {describe_lock(lock)}. {describe_holder(lock)}"
    if lock and lock.status == "kept" and lock.user != caller().name and not (force or is_baseline(lock)):
        return f"GPU {gpu.index} is at {describe_lock(lock)}. To end that all the same, add --force."
    return None


def _unlock(
    controller: ControllerClient,
    targets: list[_Target],
    restore: Callable[[_Target], "Future[list[str]]"],
    sudo: bool,
) -> bool:
    """All at once, so that a GPU that hangs holds up no other. Returns whether all went well."""
    waiting, failures = list(targets), {}

    def attempt() -> None:
        jobs = [(target, restore(target)) for target in waiting]
        for target, job in jobs:
            try:
                _tell(target, job.result())
            except Refusal as refusal:
                failures[target] = refusal
                if refusal.cause == "permission":
                    continue
                warn(str(refusal))
            waiting.remove(target)
        if waiting:
            raise failures[waiting[0]]

    with_privilege(controller, attempt, sudo=sudo)
    return all(refusal.cause == "permission" for refusal in failures.values())


def _tell(target: _Target, notes: list[str]) -> None:
    name, uuid, lock, _ = target
    if lock is None:
        print(f"{name}: its clocks are unlocked.")
    elif lock.problem:
        print(f"{name}: its clocks are unlocked, and its journal file is removed.")
        warn(f"{name} keeps its present power limit, as {lock.problem}. Check it in `gputop status`.")
    else:
        watts = journal.baseline_w(uuid)
        fate = f" The site's baseline of {watts:g} W stays." if watts else ""
        if lock.baseline_w and not watts:
            fate = " The site's baseline is removed."
        print(f"{name}: restored, from {describe(lock)}.{fate}")
    for note in notes:
        warn(note)
