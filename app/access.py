"""Keeps a bare `panel serve app`, which listens on every interface, to this machine."""

from __future__ import annotations

import argparse
import ipaddress
import sys
from collections.abc import Sequence
from typing import Any

from bokeh.settings import settings

REFUSAL = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>This playground is not shared</title>
<style>code { display: inline-block } /* or a line may break inside an option */</style>
<main style="font: 1rem/1.5 system-ui, sans-serif; max-width: 36rem; margin: 15vh auto; padding: 0 1rem">
<h1 style="font-size: 1.5rem">This playground is not shared</h1>
<p>It serves only the machine that it runs on, since visitors use that machine's processor and memory.</p>
<p>To let others in, its owner can start it with <code>pytensor-wgpu serve --host 0.0.0.0</code>, which prints
a link with an access key. Or, with no key, they can give <code>panel serve</code> the address that visitors
type: <code>--allow-websocket-origin NAME:PORT</code>.</p>
</main>
</html>
"""


def may_visit(session_context: Any) -> bool:
    """By the peer of the socket. A request's `remote_ip` may come from a header."""
    if session_context is None or session_context.server_context is None:  # a static site
        return True
    connection = getattr(session_context.request, "connection", None)  # `--warm` has none, and no visitor
    return connection is None or is_local(connection.context.address) or is_shared(sys.orig_argv)


def is_local(peer: tuple[Any, ...] | str | bytes) -> bool:
    if not isinstance(peer, tuple):  # a Unix socket
        return True
    address = ipaddress.ip_address(peer[0])
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def is_shared(command: Sequence[str]) -> bool:
    """Whether the owner has named an address or an origin. Bokeh shows an app neither of its own options."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--address")
    parser.add_argument("--allow-websocket-origin")
    parser.add_argument("--args", nargs=argparse.REMAINDER)
    named = parser.parse_known_args(command[1:])[0]
    return bool(named.address or named.allow_websocket_origin or settings.allowed_ws_origin())
