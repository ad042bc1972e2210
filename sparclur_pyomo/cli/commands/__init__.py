"""The subcommands. Each takes the parsed flags, and returns what is to be printed."""
