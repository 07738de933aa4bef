"""A real registry with images that cosign signed, and the verdicts of 15 policies on them."""
