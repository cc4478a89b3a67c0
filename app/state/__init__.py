"""One tab's work: its data, model, settings and runs. Nothing here knows how the page looks."""

from .design import Design
from .recipe import DataChoice, Recipe
from .workspace import Workspace

__all__ = ["Workspace", "Recipe", "DataChoice", "Design"]
