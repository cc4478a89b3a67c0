"""Runs once for each visitor, under `panel serve app` and in the static site alike."""

import panel as pn
from jinja2 import Template

from .access import REFUSAL, may_visit
from .page import TITLE, Page

document = pn.state.curdoc
if document is None or may_visit(document.session_context):
    Page().shell.servable(title=TITLE, location=False)
else:
    document.template = Template(REFUSAL)  # a plain string would only extend Panel's page
