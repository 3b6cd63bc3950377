"""The fleet screen: every node of a source of several hosts."""
