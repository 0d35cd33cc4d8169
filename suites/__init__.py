"""The benchmark, as parametrized tests."""
