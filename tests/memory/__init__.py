"""Every input that is known to take much memory, sent to one replica at once."""
