"""The pages that fill the terminal."""
