"""From core ops to the ops that LiteRT has kernels for."""
