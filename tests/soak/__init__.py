"""A seeded workload on three clusters, under random faults, and then an audit: `make soak`."""

#: Besides the workload, each cluster serves a queue of timers and one of tasks under its own name.
CLUSTERS = ["plain", "recycling", "pooled"]
