"""The resources that exist, and the fields that their objects can have."""
