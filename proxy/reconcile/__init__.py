"""The `reconcile` process: it generates objects, changes stored ones and deletes, as rules want."""
