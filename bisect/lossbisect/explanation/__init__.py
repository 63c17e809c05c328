"""Why two candidates differ: where, in what way, and in which function."""
