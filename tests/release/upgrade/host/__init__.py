"""An app that runs under the last release and under today's code, so it uses released names only.

It is copied beside the release's own `tests` package, which is the one that it imports.
"""
