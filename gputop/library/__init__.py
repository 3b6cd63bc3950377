"""The public classes for clocks, memory, power and a window of code."""
