"""scikit-learn estimators, what is read from them, and saving."""
