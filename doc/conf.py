"""Sphinx settings. The build fetches nothing, and neither do its pages."""

import re
from pathlib import Path

import skdsmle

project = "skdsmle"
release = skdsmle.__version__

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates", "gallery"]
templates_path = ["_templates"]
default_role = "py:obj"
myst_heading_anchors = 3
smartquotes = False  # the docstrings' quotes are Python's

autodoc_default_options = {"members": True, "inherited-members": True}
autodoc_typehints = "none"
numpydoc_show_class_members = False
numpydoc_class_members_toctree = False
toc_object_entries_show_parents = "hide"

sphinx_gallery_conf = {
    "examples_dirs": "gallery",
    "gallery_dirs": "examples",
    "filename_pattern": r"\.py$",
    "within_subsection_order": "ExampleTitleSortKey",
    "default_thumb_file": str(Path(__file__).parent / "_static" / "overview.png"),
    "download_all_examples": False,
    "remove_config_comments": True,
    "write_computation_times": False,
    "min_reported_time": 3600,
    "show_signature": False,
}

html_theme = "furo"
html_title = f"skdsmle {release}"
html_show_copyright = False
html_static_path = ["_static"]
html_css_files = ["style.css"]


def link_to_built_examples(app, page, source):
    """Pages link to an example's script, which works in a clone. Here its built page is better."""
    source[0] = re.sub(r"\]\(gallery/(\w+)\.py\)", r"](examples/\1.rst)", source[0])


# scikit-learn's manual describes the first three. The others are for this package's own tools.
PLUMBING = re.compile(
    r"[gs]et_params|get_metadata_routing|set_\w+_request"
    r"|read_\w+|fitted_\w+|modelled_header"
    r"|error_model|features|margins|responses|survey_design|relative_variance_gaps"
)


def skip_plumbing(app, what, name, member, skip, options):
    return True if PLUMBING.fullmatch(name) else None


def keep_offline(app, what, name, member, options, lines):
    """Inherited docstrings need scikit-learn's manual and MathJax, and both are online."""
    if (getattr(member, "__module__", None) or "").startswith("sklearn."):
        text = re.sub(r":(?:ref|term):`([^`<]*?)\s*(?:<[^`]*>)?`", r"\1", "\n".join(lines))
        lines[:] = text.replace(":math:", "").split("\n")


def setup(app):
    app.connect("autodoc-skip-member", skip_plumbing)
    app.connect("autodoc-process-docstring", keep_offline)
    app.connect("source-read", link_to_built_examples)
