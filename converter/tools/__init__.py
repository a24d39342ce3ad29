"""Tools for people, built on the converter."""
