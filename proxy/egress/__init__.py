"""Every outgoing connection but those to the API server, and the guard that they pass."""
