"""The parts of `apply`, `test` and `check`."""
