"""What outlives a process: the atlas, and runs."""
