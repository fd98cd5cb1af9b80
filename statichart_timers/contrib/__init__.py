"""Adapters for outside libraries, each behind an extra of its own."""
