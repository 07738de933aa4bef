"""ClusterPolicy, Policy and their exceptions."""
