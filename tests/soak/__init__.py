"""A seeded workload on three clusters, under random faults, and then an audit: `make soak`."""
