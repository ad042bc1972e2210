"""The user's Pyomo model: the loss block, and how a model is read and checked."""
