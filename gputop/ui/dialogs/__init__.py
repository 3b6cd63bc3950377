"""Modal screens that ask something, in a box over the page."""
