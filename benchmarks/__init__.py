"""Measurements of tflconv beside its peers. Not part of the installed package."""
