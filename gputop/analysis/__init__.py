"""What snapshots mean: states, events, history and summaries. Nothing here reads a device."""
