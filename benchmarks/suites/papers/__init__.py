"""The experiments of the SparClur paper and of the poster on logic rules."""
