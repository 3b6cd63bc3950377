"""Chooses which vendors' back ends to open."""

import contextlib
from collections.abc import Callable

from gputop.errors import NoGpuError
from gputop.imports import require_binding
from gputop.sources.local.backend import Backend, ReadOptions
from gputop.sources.local.threads import ThreadGroup


def open_backends(threads: ThreadGroup, options: ReadOptions) -> list[Backend]:
    """The back ends, in the order in which their GPUs are numbered. Raises NoGpuError if there is no GPU."""
    return [_import_nvidia()(threads, options)]


def _import_nvidia() -> Callable[[ThreadGroup, ReadOptions], Backend]:
    require_binding()
    from gputop.sources.local.nvidia.driver import NvidiaBackend

    return NvidiaBackend


# Loaded now, because a fork during a later import can hang the child. A bad binding is reported on opening.
with contextlib.suppress(NoGpuError):
    _import_nvidia()
