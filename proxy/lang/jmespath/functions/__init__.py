"""The functions of JMESPath and of Kyverno. A module is imported when an expression first calls into it."""
