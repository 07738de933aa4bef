"""What a policy may fetch, and how its text becomes a lookup."""
