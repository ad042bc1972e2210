"""What explains a model: its rivals of each size, its stability, and its intervals."""
