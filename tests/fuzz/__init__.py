"""Fuzzing the three parsers, and all that follows them. See `docs/limits.md`."""
