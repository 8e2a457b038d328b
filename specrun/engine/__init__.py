"""Running cases: one at a time, and in workers. It yields results and prints nothing."""
