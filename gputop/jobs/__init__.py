"""A user's job: launching it, reserving GPUs for it, signalling it, and reading its Python stacks."""
