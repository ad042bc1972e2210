"""What is to be optimised, as plain arrays: losses, a linear objective, and scaled linear constraints."""
