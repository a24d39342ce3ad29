"""Targets: what a device takes, other forms for what it lacks, and where each op runs."""
