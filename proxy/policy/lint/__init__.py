"""Mistakes with which a policy loads, and then does not do what its author meant. None changes how it runs."""
