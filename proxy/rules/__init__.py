"""The bodies of rules: patterns, conditions, merges and Pod Security."""
