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

autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_inherit_docstrings = False

# The API page imports the models, the admin and the broker, and Django has to be set up for that.
settings.configure(
    SECRET_KEY="for the docs alone",
    INSTALLED_APPS=[
        "django.contrib.admin",
        "django.contrib.auth",
        "django.contrib.contenttypes",
        "django_q",
        "statichart_timers",
    ],
    Q_CLUSTER={"orm": "default", "timeout": 90, "retry": 120},
)
django.setup()
