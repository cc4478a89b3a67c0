"""Runs once for each visitor, under `panel serve app` and in the static site alike."""

from .page import TITLE, Page

Page().shell.servable(title=TITLE, location=False)
