"""This host: its GPUs through NVML, and their processes through /proc."""

from gputop.sources.local.source import LocalSource, list_gpus

__all__ = ["LocalSource", "list_gpus"]
