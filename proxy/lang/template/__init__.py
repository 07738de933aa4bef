"""`{{ }}` and `$( )` in classic policies."""
