"""What the views call a layer or a token."""

from __future__ import annotations

import re
from typing import Any

from pytensor_wgpu.data import Tokenizer

_VISIBLE = str.maketrans({" ": "␣", "\n": "↵", "\t": "⇥", "\r": "␍"})


def layer_name(path: str) -> str:
    """Without the prefix that every part of a GPT has."""
    return re.sub(r"^\w+\.transformer\.", "", path) or "model"


def token_text(tokenizer: Tokenizer, token: Any) -> str:
    """With white space made visible. A part of a character is shown as its bytes."""
    if not 0 <= int(token) < tokenizer.vocab_size:
        return f"#{int(token)}"
    piece = tokenizer.pieces[int(token)]
    return piece.decode(errors="backslashreplace").translate(_VISIBLE) if piece else "⟨end⟩"
