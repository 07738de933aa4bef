"""`verifyImages` and the `imageRegistry` context entry."""
