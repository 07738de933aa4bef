"""The formats of registries and signatures, and their checks. Bytes come in; nothing here waits or connects."""
