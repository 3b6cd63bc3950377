"""Snapshots and summaries as text, CSV, HTML and metrics."""
