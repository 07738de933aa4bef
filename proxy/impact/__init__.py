"""`impact`: what new policies would do to stored objects, to files, or to the requests of an audit log."""
