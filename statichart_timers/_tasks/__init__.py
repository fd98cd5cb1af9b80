"""Tasks and periodic jobs, as their callers see them. `_kinds/` runs them.

These modules can be imported before models can load, so they import those when they need them.
"""
