"""The benchmark, and the reference cases that it shares with the tests."""
