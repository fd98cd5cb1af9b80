"""An app that runs under each release and under today's code.

The `tests` package that it imports is that of the code which runs it.
"""
