"""What TensorFlow Lite Micro needs beside the file."""
