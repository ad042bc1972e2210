"""What runs before, and inside, a search: heuristics, the relaxation, screening and node bounds."""
