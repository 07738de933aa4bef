"""The async driver and the data that it fetches for rules."""
