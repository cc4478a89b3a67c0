"""Gives a layer another name in a trained run, which can then go on as if nothing had happened."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from pytensor_wgpu.training import Run, Settings

from .design import Design

_PATTERNS = ("freeze", "lora_targets")  # settings that name layers


def _renamed(key: str, path: str, name: str) -> str:
    """In a built model, a repeated block has its copy's number after its name."""
    *parents, old = map(re.escape, path.split("."))
    before = "".join(rf"{parent}(?:\.\d+)?\." for parent in parents)
    return re.sub(rf"^(\s*{before}){old}(?=\.|\s*$)", rf"\g<1>{name}", key)


def has_wildcards(settings: Settings) -> bool:
    """Under another name, a layer might then be frozen or adapted where it was not, or the reverse."""
    return any(re.search(r"[*?\[]", getattr(settings, each) or "") for each in _PATTERNS)


def renamed_settings(settings: Settings, path: str, name: str) -> Settings:
    given = {each: text for each in _PATTERNS if (text := getattr(settings, each))}
    return settings.replace(
        **{each: ",".join(_renamed(x, path, name) for x in text.split(",")) for each, text in given.items()}
    )


def renamed_run(run: Run, path: str, name: str) -> Run:
    def keyed(arrays: dict[str, Any]) -> dict[str, Any]:
        return {_renamed(key, path, name): each for key, each in arrays.items()}

    state = run.state and run.state | {"buffers": keyed(run.state["buffers"])}
    if state and "best" in state:
        state["best"] = state["best"] | {"changes": keyed(state["best"]["changes"])}
    return replace(
        run,
        model=run.model | {"spec": Design(run.model["spec"]).renamed(path, name)[0].to_dict()},
        settings=renamed_settings(run.settings, path, name),
        weights=keyed(run.weights),
        best_changes=keyed(run.best_changes),
        state=state,
    )
