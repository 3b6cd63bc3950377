"""The real terminal: what it can show, and how to take it over and hand it back."""
