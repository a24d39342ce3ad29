"""The StableHLO front end."""
