"""The parts that screens are made of. Those that change each second draw through the Line API."""
