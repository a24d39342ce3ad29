"""Quantization of TFL ops."""
