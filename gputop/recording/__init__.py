"""Snapshots in files: our own recordings, and other tools' logs."""
