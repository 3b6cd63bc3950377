"""The dashboard on a recording, with a timeline."""
