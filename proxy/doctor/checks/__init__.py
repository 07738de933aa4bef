"""The checks that the audit runs on each webhook."""
