"""Counts how often a compiled function's Python runs."""

import pytensor_wgpu as pw


def python_runs(*functions):
    return tuple(each.explain().calls - each.explain().replays for each in functions)


def python_runs_of(trainer):
    """Of its step, and of its validation."""
    return python_runs(trainer, trainer._session.feed.scorer.add)


class PythonRuns:
    """Its length is the number of calls that were no replays."""

    def __init__(self, compiled):
        self._compiled = compiled

    def __len__(self):
        return sum(python_runs(self._compiled))

    def __repr__(self):
        return str(self._compiled.explain())


def counted(function):
    compiled = pw.compile(function)
    return compiled, PythonRuns(compiled)
