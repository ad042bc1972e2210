"""What the relaxation's cut says about the features: screening, probing, and the logic rules' cliques and block."""
