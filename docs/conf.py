"""Settings of Sphinx. `make docs` builds the site, and needs no network for that."""

import tomllib
from pathlib import Path

import django
from django.conf import settings

ROOT = Path(__file__).parent.parent

project = "statichart_timers"
release = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]

extensions = ["myst_parser", "sphinx.ext.autodoc"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False

myst_heading_anchors = 3  # so that a link to "page.md#a-heading" works as in the repository
default_role = "code"  # docstrings put code between single backticks

# The API page imports the models, and Django has to be set up for that.
settings.configure(INSTALLED_APPS=["statichart_timers"])
django.setup()
