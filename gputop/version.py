"""The release. It stands alone, so that using it imports nothing else."""

__version__ = "0.2.0"
