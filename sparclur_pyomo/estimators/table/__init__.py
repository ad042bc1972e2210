"""From the user's table, and the options that name its columns, to a `Sample` of features."""
