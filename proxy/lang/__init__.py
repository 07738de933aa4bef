"""Templates, JMESPath and CEL."""
