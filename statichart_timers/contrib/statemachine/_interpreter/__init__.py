"""Runs a chart by appendix D of the SCXML standard. Nothing here knows of Django or a database."""
