"""Each module is one part of the benchmark: a docstring that names it, and `run(bench)`."""
