"""Sphinx's settings for `make docs`, which builds the pages that gather.py writes."""

import re

from docutils import nodes
from sphinx import addnodes
from sphinx.transforms import SphinxTransform

import symgrad

project = "symgrad"
release = symgrad.__version__

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
]

myst_enable_extensions = ["html_image"]
myst_heading_anchors = 4  # GitHub's, so that one link serves both

default_role = "code"  # as backticks are in Markdown
add_module_names = False
autodoc_member_order = "alphabetical"
autodoc_typehints = "none"  # most are Any, and the docstrings say more
autosummary_generate = False
napoleon_numpy_docstring = False
napoleon_custom_sections = ["Returns"]  # as prose, in which a colon follows no type
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"symgrad {release}"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False
html_show_search_summary = False  # which a page that is opened as a file may not fetch

copybutton_prompt_text = r">>> |\.\.\. |\$ "
copybutton_prompt_is_regexp = True

ALIASES = {
    "sg": "symgrad",
    "snp": "symgrad.numpy",
    **{name: f"symgrad.{name}" for name in ("sym", "nn", "optim", "distributed")},
}
PAGES_OF_MODULES = {"operators": "sym", "training": "nn", "optimisers": "optim"}


class LinkNames(SphinxTransform):
    """Links code such as `sg.grad` or `nn.Dense(3)` to the reference, if that has the name."""

    default_priority = 400

    def apply(self):
        for code in list(self.document.findall(nodes.literal)):
            path, is_call, _ = code.astext().partition("(")
            alias, _, name = path.partition(".")
            if is_call and not name:
                alias, name = PAGES_OF_MODULES.get(self.env.docname), path
            if alias in ALIASES and name and isinstance(code.parent, nodes.paragraph):
                target = f"{ALIASES[alias]}.{name}"
                link = addnodes.pending_xref(refdomain="py", reftype="obj", reftarget=target)
                link += code.deepcopy()
                code.parent.replace(code, link)


MARKUP = re.compile(r"(?P<example>>>>(?:.+\n?)+)|(?P<code>`[^`]+`)|[*|](?=\S)")


def escape_markup(app, kind, name, value, options, lines):
    """Docstrings are plain text with code in backticks, so `(N, *spatial)` starts no emphasis."""

    def escaped(match):
        if match["example"]:
            return match[0]
        if match["code"]:  # reStructuredText wants a space after it, which may be an escaped one
            following = match.string[match.end() : match.end() + 1]
            return match[0] + "\\ " * following.isalnum()
        return "\\" + match[0]

    lines[:] = MARKUP.sub(escaped, "\n".join(lines)).split("\n")
    if kind in ("attribute", "property") and lines[0]:
        lines[0] = f": {lines[0]}"  # or napoleon takes all before a first colon for the type


def setup(app):
    app.connect("autodoc-process-docstring", escape_markup, priority=400)  # before napoleon's
    app.add_transform(LinkNames)
