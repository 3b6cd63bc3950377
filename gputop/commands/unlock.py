"""Restore the GPUs that were left behind, and those that you kept. A living holder is never disturbed."""

import argparse
from typing import NamedTuple

from gputop.commands.shared.consent import confirm_others, with_privilege
from gputop.commands.shared.options import add_flags, warn
from gputop.control import journal
from gputop.control.client.controller import ControllerClient
from gputop.control.settings import Refusal
from gputop.control.users import caller
from gputop.formatting.locks import describe, describe_lock
from gputop.model import Gpu, Lock
from gputop.sources.local import LocalSource, list_gpus

EXAMPLES = """\
  gputop unlock                   what was left behind, and what you kept
  gputop unlock --gpu 0           also a clock lock that another tool set, as with nvidia-smi -lgc
  gputop unlock --gpu 0 --force   also what another user kept
"""


class _Target(NamedTuple):
    name: str
    uuid: str
    lock: Lock | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, "--gpu", "--sudo", "--force")


def run(args: argparse.Namespace) -> int:
    targets, failed = _named(args) if args.gpu else (_abandoned(), False)
    if not targets:
        if not failed:
            print("Nothing to restore.")
        return int(failed)
    controller = ControllerClient()
    try:
        failed |= not _unlock(controller, targets, args)
    finally:
        controller.close()
    return int(failed)


def _abandoned() -> list[_Target]:
    """Works from the journal, so that a GPU which hides its UUID is not passed over in silence."""
    names = {gpu.uuid: f"GPU {gpu.index}" for gpu in list_gpus()}
    targets = []
    for uuid, lock in sorted(journal.read_locks().items(), key=lambda item: names.get(item[0], item[0])):
        name = names.get(uuid, uuid)
        if lock.status == "held":
            print(f"{name} stays at {describe_lock(lock)}.")
        elif lock.status == "kept" and lock.user != caller().name:
            print(f"{name} stays at {describe_lock(lock)}. Ending that takes --gpu and --force.")
        else:
            targets.append(_Target(name, uuid, lock))
    return targets


def _named(args: argparse.Namespace) -> tuple[list[_Target], bool]:
    """The GPUs that can be tried, and whether there were others."""
    with LocalSource(gpus=args.gpu, gpm=False, host="never") as source:
        gpus = source.sample().gpus
    obstacles = {gpu.index: _obstacle(gpu, args.force) for gpu in gpus}
    for obstacle in filter(None, obstacles.values()):
        warn(obstacle)
    free = [gpu for gpu in gpus if not obstacles[gpu.index]]
    # Putting back our own clock lock needs no leave. Clearing somebody else's might spoil their benchmark.
    confirm_others([gpu for gpu in free if not (gpu.lock and gpu.lock.clock_min_mhz)], force=args.force)
    return [_Target(f"GPU {gpu.index}", gpu.uuid or "", gpu.lock) for gpu in free], len(free) < len(gpus)


def _obstacle(gpu: Gpu, force: bool) -> str | None:
    lock = gpu.lock
    if not gpu.uuid:
        return f"GPU {gpu.index} cannot be unlocked: {gpu.error}. See `gputop status`."
    if lock and lock.status == "held":
        return f"GPU {gpu.index} is at {describe_lock(lock)}. It is put back when that process ends."
    if lock and lock.status == "kept" and lock.user != caller().name and not force:
        return f"GPU {gpu.index} is at {describe_lock(lock)}. To end that all the same, add --force."
    return None


def _unlock(controller: ControllerClient, targets: list[_Target], args: argparse.Namespace) -> bool:
    """All at once, so that a GPU that hangs holds up no other. Returns whether all went well."""
    waiting, failures = list(targets), {}
    clear = bool(args.gpu)

    def attempt() -> None:
        jobs = [(t, controller.unlock(t.uuid, clear=clear, force=clear and args.force)) for t in waiting]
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

    with_privilege(controller, attempt, sudo=args.sudo)
    return all(refusal.cause == "permission" for refusal in failures.values())


def _tell(target: _Target, notes: list[str]) -> None:
    name, _, lock = target
    if lock is None:
        print(f"{name}: its clocks are unlocked.")
    elif lock.problem:
        print(f"{name}: its clocks are unlocked, and its journal file is removed.")
        warn(f"{name} keeps its present power limit, as {lock.problem}. Check it in `gputop status`.")
    else:
        print(f"{name}: restored, from {describe(lock)}.")
    for note in notes:
        warn(note)
