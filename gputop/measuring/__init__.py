"""Measuring a command: the work behind `run` and `tune`."""
