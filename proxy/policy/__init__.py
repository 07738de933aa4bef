"""Documents to compiled rules."""
