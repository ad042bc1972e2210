"""The code that numba compiles. A change to any file here makes every kernel compile again."""
