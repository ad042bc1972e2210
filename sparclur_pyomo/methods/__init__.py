"""The exact methods."""
