"""Where policies come from, and the set that is in force."""
