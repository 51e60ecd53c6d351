"""Valid calls of any operator, built from the table, for the checker, the benchmark and tests."""
