"""Views that ask something, in a box over the screen."""
