"""Chooses each matrix product's tiling by timing it on the user's GPU. No choice changes a bit of a result.

products   which launches can be tuned, and their other tilings
trials     times one product's tilings, and compares their results, on buffers of its own
tuner      decides what to time and when, and remembers the choices
"""
