"""ImageValidatingPolicy and its namespaced form."""
