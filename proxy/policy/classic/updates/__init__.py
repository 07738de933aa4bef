"""Which failures of an update the stored object already had."""
