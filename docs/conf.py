"""Sphinx's settings."""

import importlib.metadata

project = "overlapsolvers"
release = importlib.metadata.version(project)
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "py:obj"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
html_show_copyright = False
html_theme_options = {"page_width": "1150px", "body_max_width": "auto"}
