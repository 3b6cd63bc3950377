"""This host: its GPUs through NVML, and their processes through /proc."""

from gputop.nvml_binding import require_binding

require_binding()

from gputop.sources.local.source import LocalSource, list_gpus  # noqa: E402

__all__ = ["LocalSource", "list_gpus"]
