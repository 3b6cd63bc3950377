"""A user's job: launching it, reserving GPUs for it, and signalling it."""
