"""What any solve needs of its process: the clock, threads, the compiler's cache, and files."""
