"""gputop's own recordings: snapshots in SQLite files. Other tools' logs are read in `sources.logs`."""
