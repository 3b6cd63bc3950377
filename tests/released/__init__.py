"""The two promises to users: what the first release offered still works, and what it stored still opens.

The files in `data/` were written by that release (commit 449d43d), through `generate.py`. Never edit them.
"""

from pathlib import Path

DATA = Path(__file__).with_name("data")
