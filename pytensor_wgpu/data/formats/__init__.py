"""Readers of file formats. Each imports its library when it is first used, since most data needs none."""
