"""The forward proxy that puts a neighbour's calls behind the egress guard."""
