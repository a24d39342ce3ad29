"""What quantization learns by running the model: calibration, budgets and errors by layer."""
