"""What `migrate` reads of a Kyverno installation, and the plan that it makes of it."""
