"""Files: reading text, replacing a file in one step, and keeping finished jobs to resume from."""
