"""Measuring a job: the library's monitors, a command's run, and the clock sweep."""
