"""This host: its GPUs through each vendor's back end, and their processes through /proc."""

from gputop.sources.local.source import LocalSource, list_gpus

__all__ = ["LocalSource", "list_gpus"]
