"""Loading other libraries with care: those that may be missing or wrong, and those that may hang."""
