"""What the rules that generate, change or delete stored objects share, in either language."""
