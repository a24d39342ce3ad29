"""The TFLite file format: its facts, a writer and a reader. Nothing here knows of the IR.

A table is a dict from field names to values. Enums are their names, a union is a pair of its
member's name and table, and vectors of numbers are sequences or NumPy arrays.
"""
