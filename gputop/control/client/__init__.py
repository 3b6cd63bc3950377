"""The half of clock control that runs as the user."""
