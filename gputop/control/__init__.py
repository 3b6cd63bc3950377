"""The only code that changes a GPU."""
