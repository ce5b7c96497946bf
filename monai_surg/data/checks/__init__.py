"""Finding problems and leaks in a data set before any time is spent on it."""
