"""Charts in the admin."""
