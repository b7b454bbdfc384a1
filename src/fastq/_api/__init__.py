"""The public classes and functions that are written in Python."""
