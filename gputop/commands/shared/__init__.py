"""What several commands have in common: flags, questions, sources and output."""
