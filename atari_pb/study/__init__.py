"""From settings to the jobs and files that follow from them. Loads no torch."""
