"""`tflconv ci`."""
