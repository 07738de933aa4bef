"""Which requests a rule applies to."""
