"""Everything that a site is built from, by exact version. These are independent of what is installed here."""

from typing import NamedTuple

PYODIDE = "314.0.8"
PYODIDE_SHA512 = "74Wq1kXOC+CCEzAfxuRAO701nAcCMLjf8NrwvWpu8S41dVMXwXmLQ05dYB+F4e46AdnGo0oq7YHSVUpHsoarLQ=="
PYTHON = "3.14"
# markupsafe and pyyaml have no wheel for Pyodide, and work without their extensions: Linux's wheels serve.
PLATFORMS = ("pyemscripten_2026_0_wasm32", "manylinux2014_x86_64")


class Pin(NamedTuple):
    name: str  # as in a wheel's file name
    version: str

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"


PANEL, BOKEH = Pin("panel", "1.11.2"), Pin("bokeh", "3.10.2")
JINJA = Pin("jinja2", "3.1.6")

# Each group becomes one download. Demos need only the first.
GROUPS = {
    "numpy": [
        Pin("numpy", "2.6.0rc1"),
        JINJA,
        Pin("markupsafe", "3.0.4"),
        Pin("tqdm", "4.70.2"),
    ],
    "panel": [
        PANEL,
        BOKEH,
        Pin("et_xmlfile", "2.0.0"),
        Pin("linkify_it_py", "2.2.3"),
        Pin("markdown", "3.11.4"),
        Pin("markdown_it_py", "4.4.0"),
        Pin("mdit_py_plugins", "0.8.0"),
        Pin("mdurl", "0.1.2"),
        Pin("narwhals", "2.31.0"),
        Pin("openpyxl", "3.1.5"),
        Pin("packaging", "26.4"),
        Pin("param", "2.5.0"),
        Pin("pyviz_comms", "3.0.6"),
        Pin("pyyaml", "6.0.5"),
        Pin("typing_extensions", "4.16.0"),
        Pin("xyzservices", "2026.9.1"),
    ],
}
