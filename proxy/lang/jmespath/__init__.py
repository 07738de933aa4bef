"""JMESPath as Kyverno runs it, compiled to Python functions."""
