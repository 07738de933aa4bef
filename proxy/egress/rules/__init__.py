"""Which URLs, addresses and headers are allowed. These do no I/O, so policies are checked by them at load."""
