"""The policy kinds that are written in CEL. Nothing here is imported until one of them is loaded."""
