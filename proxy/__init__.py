"""An asynchronous admission proxy that runs Kyverno policies."""
