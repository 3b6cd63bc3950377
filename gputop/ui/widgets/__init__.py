"""The parts that screens are made of. Each turns figures into lines."""
