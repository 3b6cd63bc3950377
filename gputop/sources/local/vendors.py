"""Chooses which vendors' back ends to open."""

import contextlib
from collections.abc import Callable

from gputop.errors import NoGpuError
from gputop.loading.imports import import_late, require_binding
from gputop.sources.local import pci
from gputop.sources.local.backend import Backend, ReadOptions
from gputop.sources.local.threads import ThreadGroup
from gputop.vendors import ALL, AMD, AUTO, NVIDIA


def open_backends(threads: ThreadGroup, options: ReadOptions) -> list[Backend]:
    """The back ends, in the order in which their GPUs are numbered. Raises NoGpuError if there is no GPU."""
    return _OPENERS[options.vendor](threads, options)


def _open_nvidia(threads: ThreadGroup, options: ReadOptions) -> list[Backend]:
    return [_import_nvidia()(threads, options)]


def _open_first_found(threads: ThreadGroup, options: ReadOptions) -> list[Backend]:
    try:
        return _open_nvidia(threads, options)
    except NoGpuError as error:
        return _instead_of_nvidia(error, threads, options)


def _instead_of_nvidia(error: NoGpuError, threads: ThreadGroup, options: ReadOptions) -> list[Backend]:
    """AMD's back end, unless an NVIDIA GPU is on the bus: its broken driver must not pass unnoticed."""
    if pci.count_gpus(NVIDIA.pci_id):
        raise error
    try:
        return [_amd_backend(threads, options)]
    except NoGpuError as no_amd:
        raise (no_amd if pci.count_gpus(AMD.pci_id) else error) from None


def _open_all(threads: ThreadGroup, options: ReadOptions) -> list[Backend]:
    try:
        backends = _open_nvidia(threads, options)
    except NoGpuError as error:
        return _instead_of_nvidia(error, threads, options)
    with contextlib.suppress(NoGpuError):
        backends.append(_amd_backend(threads, options))
    return backends


def _open_amd(threads: ThreadGroup, options: ReadOptions) -> list[Backend]:
    """AMD's back end alone. Its GPUs have the same numbers as when NVIDIA's are shown too."""
    backend, briefly = _amd_backend(threads, options), ThreadGroup()
    try:
        backend.first_index = len(
            _import_nvidia()(briefly, ReadOptions(identity_only=True, wake=False)).devices
        )
    except NoGpuError:
        backend.first_index = pci.count_gpus(NVIDIA.pci_id)
    finally:
        briefly.stop()
    return [backend]


_OPENERS = {AUTO: _open_first_found, NVIDIA.name: _open_nvidia, AMD.name: _open_amd, ALL: _open_all}


def _amd_backend(threads: ThreadGroup, options: ReadOptions) -> Backend:
    module = import_late("gputop.sources.local.amd.backend")  # most hosts never need it
    backend: Backend = module.AmdBackend(threads, options, integrated=options.vendor != AUTO)
    return backend


def _import_nvidia() -> Callable[[ThreadGroup, ReadOptions], Backend]:
    require_binding()
    from gputop.sources.local.nvidia.driver import NvidiaBackend

    return NvidiaBackend


# Loaded now, because a fork during a later import can hang the child. A bad binding is reported on opening.
with contextlib.suppress(NoGpuError):
    _import_nvidia()
