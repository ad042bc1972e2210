"""The logic rules: what the relaxation's cut says of features alone and in pairs, and their Pyomo block."""
