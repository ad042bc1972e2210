"""What explains a model: the best of each size, intervals, and the stability of its features."""
