"""The site that `make docs` builds. Its source is the whole checkout, so the pages' relative links hold."""

import sys
from importlib.resources import files
from pathlib import Path

import sparclur_pyomo

sys.path.insert(0, str(Path(__file__).parent / "_site"))

project = html_title = "sparclur_pyomo"
release = sparclur_pyomo.__version__
root_doc = "docs/index"
include_patterns = ["docs/**", "notebooks/**", "benchmarks/README.md", "CHANGELOG.md", "CONTRIBUTING.md"]
exclude_patterns = [".*", "**/.*", "build"]
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "commands", "figures", "mathml"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
# The tests run the lessons, and check their stored outputs.
nb_execution_mode = "off"
nb_merge_streams = True

add_module_names = False
default_role = "py:obj"
autodoc_default_options = {"member-order": "bysource"}
autodoc_preserve_defaults = True
autodoc_typehints = "none"
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_attr_annotations = napoleon_use_param = napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "pydata_sphinx_theme"
html_theme_options = {"footer_start": [], "footer_end": [], "secondary_sidebar_items": ["page-toc"]}
html_sidebars = {"docs/first-steps": []}
# MathML needs a font that is made for mathematics, and not every system has one.
html_static_path = ["_site/style.css", str(files("ziamath.fonts") / "STIXTwoMath-Regular.ttf")]
html_css_files = ["style.css"]
html_copy_source = False
html_math_renderer = "mathml"
