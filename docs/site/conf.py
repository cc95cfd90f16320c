"""Sphinx's settings. build.py lays out the pages."""

from pathlib import Path

project = "statedict"
html_title = "statedict"
html_theme = "furo"
extensions = ["myst_parser", "breathe", "sphinx.ext.autodoc"]
myst_heading_anchors = 4
default_role = "code"
autodoc_member_order = "bysource"
breathe_projects = {"statedict": str(Path(__file__).parents[2] / "build/docs/xml")}
breathe_default_project = "statedict"
# Each header's page declares the namespace again.
suppress_warnings = ["duplicate_declaration.cpp"]
