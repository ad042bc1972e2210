"""From a file to the columns that an estimator takes, and from results to files."""
