"""Outer approximation: solve the master, cut its answer off, and go on."""
