"""How well the fitted models predict, and how often their intervals hold."""
