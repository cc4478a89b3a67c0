"""Everything that a site is built from, by exact version. These are independent of what is installed here."""

from typing import NamedTuple

PYODIDE = "314.0.8"
PYODIDE_SHA512 = "74Wq1kXOC+CCEzAfxuRAO701nAcCMLjf8NrwvWpu8S41dVMXwXmLQ05dYB+F4e46AdnGo0oq7YHSVUpHsoarLQ=="
PYTHON, CACHE_TAG = "3.14", "cpython-314"
# markupsafe, pyyaml and chardet have no wheel for Pyodide. Linux's work without their extensions.
PLATFORMS = ("pyemscripten_2026_0_wasm32", "manylinux2014_x86_64")
COMPILED = ("numpy", "arro3_core", "arro3_io")  # for these, only Pyodide's own wheel will do
# Of the default image encoder's weights without its classifier, as `default_encoder` writes them.
ENCODER_SHA256 = "b52432c8da5f363f4c3e658def7d1f9f7746b57e0e327febf6c83cfceb4ab7b0"


class Pin(NamedTuple):
    name: str  # as in a wheel's file name
    version: str

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"


PANEL, BOKEH = Pin("panel", "1.11.2"), Pin("bokeh", "3.10.2")
JINJA, PACKAGING = Pin("jinja2", "3.1.6"), Pin("packaging", "26.4")

# pyodide-build, and what its `py-compile` imports. These do not go into the site.
COMPILER = [
    Pin("pyodide_build", "0.39.2"),
    Pin("click", "8.5.1"),
    PACKAGING,
    Pin("platformdirs", "4.16.0"),
    Pin("pygments", "2.21.1"),
    Pin("rich", "15.0.0"),
]

# Each group becomes one download. Demos need only the first, and the last two wait for a visitor's files.
GROUPS = {
    "numpy": [
        Pin("numpy", "2.6.0"),
        Pin("attrs", "26.1.0"),
        Pin("cattrs", "26.2.1"),
        JINJA,
        Pin("markupsafe", "3.0.4"),
        Pin("tqdm", "4.70.2"),
        Pin("typing_extensions", "4.16.0"),
    ],
    "panel": [
        PANEL,
        BOKEH,
        Pin("linkify_it_py", "2.2.3"),
        Pin("markdown", "3.11.4"),
        Pin("markdown_it_py", "4.4.0"),
        Pin("mdit_py_plugins", "0.8.0"),
        Pin("mdurl", "0.1.2"),
        Pin("narwhals", "2.31.0"),
        PACKAGING,
        Pin("param", "2.5.0"),
        Pin("pyviz_comms", "3.0.6"),
        Pin("pyyaml", "6.0.5"),
        Pin("xyzservices", "2026.9.1"),
    ],
    "readers": [
        Pin("chardet", "7.8.0"),
        Pin("cobble", "0.1.4"),
        Pin("et_xmlfile", "2.0.0"),
        Pin("mammoth", "1.13.1"),
        Pin("openpyxl", "3.1.5"),
        Pin("pypdf", "7.4.2"),
        Pin("tifffile", "2026.12.12"),
        Pin("xlrd", "2.0.2"),
    ],
    "parquet": [Pin("arro3_core", "0.9.1"), Pin("arro3_io", "0.9.1")],
}
