"""The benchmark: rows say what to compare, probes measure it, and rounds pair the figures."""
