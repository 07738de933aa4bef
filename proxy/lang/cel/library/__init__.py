"""The functions that CEL expressions can call, one library a module."""
