"""`python -m tflconv`, for when the scripts are not on the PATH."""

from tflconv.cli import main

main()
