"""Turns the source of a layer that is written in plain `nn` code into the same class for PyTorch."""

from __future__ import annotations

import ast
import importlib
import inspect
from functools import cache
from typing import Any

# Code from these packages is copied. What comes from the core has the same name in PyTorch.
_COPIED = ("pytensor_wgpu.models.", "pytensor_wgpu.functional.")
_IN_TORCH = ("pytensor_wgpu.core.", "pytensor_wgpu.ir.")
# A statement that starts with one of these names only checks or reports, and is left out.
_LEFT_OUT = ("check_", "_check_", "expect_", "nn.report_", "description")
_PROPERTIES_LEFT_OUT = ("image_input", "classes")


@cache
def pytorch_definitions(layer: type) -> dict[str, str]:
    """The source of `layer` and of all that it uses, by name, each before its first use.

    The library's own functions must have PyTorch's names. Annotations and checks are left out.
    """
    found: dict[str, str] = {}
    _add_definition(layer.__module__, layer.__name__, found)
    return found


def _add_definition(module: str, name: str, found: dict[str, str]) -> None:
    for node in _top_level(module):
        if isinstance(node, ast.Import) and name in [each.asname or each.name for each in node.names]:
            found[name] = ast.unparse(node)
        if name in _defined_names(node) and name not in found:
            found[name] = ""  # so that a class may name itself
            translator = _Translator(module)
            source = ast.unparse(translator.visit(ast.parse(ast.unparse(node))))  # a copy
            for home, used in translator.used:
                _add_definition(home, used, found)
            del found[name]
            found[name] = source


@cache
def _top_level(module: str) -> list[ast.stmt]:
    return ast.parse(inspect.getsource(importlib.import_module(module))).body


def _defined_names(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        return [ast.unparse(each) for each in targets]
    return [node.name] if isinstance(node, ast.FunctionDef | ast.ClassDef) else []


class _Translator(ast.NodeTransformer):
    """Translates one definition, and lists the global names that it uses, each with its module."""

    def __init__(self, module: str) -> None:
        self.module, self.globals = module, vars(importlib.import_module(module))
        self.used: list[tuple[str, str]] = []

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id == "F":
            return ast.Name("nn.functional")
        home = getattr(self.globals.get(node.id), "__module__", self.module)
        if home == "pytensor_wgpu.errors":
            return ast.Name("ValueError")
        if home.startswith(_IN_TORCH):
            return ast.Name(f"torch.{node.id}")
        if home.startswith(_COPIED):
            self.used.append((home, node.id))
        return node

    def visit_Expr(self, node: ast.Expr) -> Any:
        return None if ast.unparse(node).startswith(_LEFT_OUT) else self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if node.value is None or ast.unparse(node).startswith(_LEFT_OUT):
            return None
        return ast.Assign([self.visit(node.target)], self.visit(node.value), lineno=node.lineno)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        node.returns = None
        return None if node.name in _PROPERTIES_LEFT_OUT else self.generic_visit(node)

    def visit_If(self, node: ast.If) -> Any:
        return (
            None if "INTERCEPT" in ast.unparse(node.test) else self.generic_visit(node)
        )  # a trainer's cache

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)
