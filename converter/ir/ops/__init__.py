"""The core ops: NumPy's semantics, on any rank and dtype. Front ends emit only these."""
