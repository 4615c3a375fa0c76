"""What is timed. Each function takes a data set and settings, prepares untimed, and returns a `Job`."""
