"""What a command line runs, as far as that can be seen without running it."""
