"""Changing a GPU's clocks and power limit, and putting them back.

`client` runs as the user, and starts `process.py`, which runs `server`, perhaps as root. Both use the modules
here.
"""
