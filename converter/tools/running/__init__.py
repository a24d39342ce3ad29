"""The runtimes in their child process, and the arrays that go in and come out."""
