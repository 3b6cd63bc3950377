"""The half of clock control that may run as root. An import contract lists all that it may load."""
