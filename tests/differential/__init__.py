"""Generated cases, judged by us and by the Kyverno CLI."""
