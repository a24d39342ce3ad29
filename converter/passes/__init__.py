"""Passes over the core ops, which know nothing of any source format or of TFLite."""
