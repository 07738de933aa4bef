"""Values as Go reads and prints them, since Kyverno's results depend on that."""
