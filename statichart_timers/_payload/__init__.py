"""The stored form of a timer's `data` and `caller_context`."""
