import os

import skecog

os.environ["TQDM_DISABLE"] = "1"  # or the pages would show the progress bars of their examples

project = "skecog"
copyright = "2027, the skecog developers"
release = skecog.__version__

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates", "examples", "guide"]
templates_path = ["_templates"]
default_role = "py:obj"
numpydoc_show_class_members = False
autodoc_typehints = "none"
maximum_signature_line_length = 60
sphinx_gallery_conf = {
    "examples_dirs": ["guide", "examples"],
    "gallery_dirs": ["auto_guide", "auto_examples"],
    "within_subsection_order": "FileNameSortKey",
    "ignore_repr_types": r"Display|matplotlib",
    "download_all_examples": False,
    "abort_on_example_error": True,
    "write_computation_times": False,
}

html_theme = "pydata_sphinx_theme"
html_title = "skecog"
html_context = {"default_mode": "auto"}
html_show_sourcelink = False
html_theme_options = {"navbar_align": "left"}
