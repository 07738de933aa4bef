"""What rules of every kind share to judge images: references, extraction, pinning and the way to a registry."""
