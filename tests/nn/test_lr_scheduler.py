import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu.optim import lr_scheduler

SCHEDULES = {
    "lambda": lambda s, o: s.LambdaLR(o, [lambda n: 0.9**n, lambda n: 1 / (n + 1)]),
    "step": lambda s, o: s.StepLR(o, 4, 0.5),
    "multi-step": lambda s, o: s.MultiStepLR(o, [0, 3, 3, 15]),
    "exponential": lambda s, o: s.ExponentialLR(o, 0.9),
    "linear": lambda s, o: s.LinearLR(o, 0.2, 0.8, 14),
    "linear to zero": lambda s, o: s.LinearLR(o, 1.0, 0.0, 14),
    "constant": lambda s, o: s.ConstantLR(o, 0.25, 14),
    "cosine": lambda s, o: s.CosineAnnealingLR(o, 7, 0.01),
    "restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 3, 2, 0.01),
    "equal restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 5),
    "one cycle": lambda s, o: s.OneCycleLR(o, [1.0, 2.0], 25),
    "three phases": lambda s, o: s.OneCycleLR(o, 1.0, None, 5, 5, anneal_strategy="linear", three_phase=True),
    "sequential": lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o, 0.1, total_iters=4), s.CosineAnnealingLR(o, 12), s.ExponentialLR(o, 0.5)], [4, 14]
    ),
    "multiplicative": lambda s, o: s.MultiplicativeLR(o, lambda n: 1 - 0.01 * n),
    "polynomial": lambda s, o: s.PolynomialLR(o, 14, 2.0),
    "cyclic": lambda s, o: s.CyclicLR(o, [0.01, 0.02], 0.3, 3, 5, "triangular2"),
    "cyclic decay": lambda s, o: s.CyclicLR(o, 0.01, 0.3, 4, mode="exp_range", gamma=0.9),
    "cyclic function": lambda s, o: s.CyclicLR(o, 0.01, 0.3, 4, scale_fn=lambda n: 1 / n),
    "chained": lambda s, o: s.ChainedScheduler([s.ConstantLR(o, 0.5, 3), s.CosineAnnealingLR(o, 7)]),
    "sequential restarts": lambda s, o: s.SequentialLR(
        o, [s.LambdaLR(o, lambda n: n / 4), s.CosineAnnealingWarmRestarts(o, 3, 2), s.StepLR(o, 2)], [4, 20]
    ),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, factor=0.5, patience=1, cooldown=2, min_lr=[0.02, 0]),
    "plateau upward": lambda s, o: s.ReduceLROnPlateau(o, "max", 0.5, 2, 0.1, "abs"),
}

# Each after ten steps.
RELEASED = json.loads((Path(__file__).parent / "fixtures" / "schedulers-0.1.json").read_text())


def make(library, name, kind="SGD"):
    groups = [{"params": [library.nn.Parameter(library.zeros(1))], "lr": lr} for lr in (0.1, 0.5)]
    optimizer = getattr(library.optim, kind)(groups)
    return optimizer, SCHEDULES[name](library.optim.lr_scheduler, optimizer)


def trace(optimizer, scheduler, steps):
    rows = []
    for step in steps:
        groups = optimizer.param_groups
        rows.append([[each["lr"], each.get("momentum", 0), *each.get("betas", ())] for each in groups])
        optimizer.step()
        scheduler.step(*[2 + math.cos(step / 3)] * ("Plateau" in type(scheduler).__name__))
        assert scheduler.get_last_lr() == [each["lr"] for each in groups]
    return rows


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_matches_pytorch(name, kind):
    ours, theirs = (trace(*make(each, name, kind), range(25)) for each in (pw, torch))
    np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", SCHEDULES)
def test_resumes_from_json(name):
    first, second = make(pw, name), make(pw, name)
    trace(*first, range(10))
    second[1].load_state_dict(json.loads(json.dumps(first[1].state_dict(), allow_nan=False)))
    assert trace(*second, range(10, 24)) == trace(*first, range(10, 24))


@pytest.mark.parametrize("name", SCHEDULES)
def test_resumes_from_pytorchs_state(name):
    ours, theirs = make(pw, name), make(torch, name)
    trace(*theirs, range(10))
    for own, other in zip(ours, theirs, strict=True):
        own.load_state_dict(other.state_dict())
    np.testing.assert_allclose(*(trace(*x, range(10, 24)) for x in (ours, theirs)), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", RELEASED)
def test_resumes_from_a_state_of_release_0_1(name):
    running, resumed = make(pw, name), make(pw, name)
    trace(*running, range(10))
    resumed[1].load_state_dict(RELEASED[name])
    np.testing.assert_allclose(*(trace(*x, range(10, 24)) for x in (resumed, running)), rtol=1e-9, atol=1e-12)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("StepLR", [3]), ("MultiStepLR", [[2, 6]]), ("ExponentialLR", [0.9]), ("LinearLR", [0.5, 1, 8]),
        ("ConstantLR", [0.5, 6]), ("PolynomialLR", [9]), ("CosineAnnealingLR", [12]), ("OneCycleLR", [1, 30]),
        ("CosineAnnealingWarmRestarts", [3, 2]), ("CyclicLR", [0.1, 1, 4]), ("MultiplicativeLR", [math.cos]),
    ],
)  # fmt: skip
def test_resumes_at_last_epoch_and_jumps_to_an_epoch(name, arguments):
    def rates(library):
        optimizer, kind = make(library, "exponential")[0], getattr(library.optim.lr_scheduler, name)
        rows = trace(optimizer, kind(optimizer, *arguments), range(5))
        rows += trace(optimizer, scheduler := kind(optimizer, *arguments, last_epoch=4), range(5))
        scheduler.step(3)
        return rows + trace(optimizer, scheduler, range(5))

    np.testing.assert_allclose(rates(pw), rates(torch), rtol=1e-9, atol=1e-12)


def test_subclasses_see_what_they_do_in_pytorch():
    def rates(library):
        schedules = library.optim.lr_scheduler

        class Noam(schedules._LRScheduler):
            def get_lr(self):
                assert self._get_lr_called_within_step
                return [lr * min(self._step_count**-0.5, self.last_epoch / 8) for lr in self.base_lrs]

        class Decaying(schedules.CosineAnnealingWarmRestarts):
            def get_lr(self):
                return [lr * (1 + self.T_cur) / self.T_i for lr in super().get_lr()]

        class Manual(schedules.LRScheduler):
            count = 0

            def step(self):
                self.count += 1
                for group in self.optimizer.param_groups:
                    group["lr"] = 1 / self.count
                self._last_lr = [1 / self.count] * 2

        rows = []
        for kind, *arguments in [(Noam,), (Decaying, 2, 2), (Manual,)]:
            optimizer = make(library, "exponential")[0]
            rows += trace(optimizer, first := kind(optimizer, *arguments), range(5))
            saved, second = optimizer.state_dict(), kind(optimizer, *arguments)
            optimizer.load_state_dict(saved)
            second.load_state_dict(first.state_dict())
            rows += trace(optimizer, second, range(5))
        return rows

    np.testing.assert_allclose(rates(pw), rates(torch), rtol=1e-9, atol=1e-12)


def test_an_idle_schedule_does_not_undo_the_rates_that_the_optimizer_loaded():
    optimizer, warmup = make(pw, "linear")
    optimizer.param_groups[0]["lr"] = 0.007
    resumed, again = make(pw, "linear")
    resumed.load_state_dict(optimizer.state_dict())
    again.load_state_dict(warmup.state_dict())
    assert resumed.param_groups[0]["lr"] == 0.007


def test_a_tensor_rate_is_written_in_place_and_verbose_prints_changes(capsys):
    rate = pw.tensor(1.0)
    scheduler = lr_scheduler.StepLR(pw.optim.SGD([pw.zeros(1)], rate), 2, 0.5, verbose=True)
    for _ in range(3):
        scheduler.step()
    assert rate.item() == 0.5 and scheduler.base_lrs == [1]
    assert capsys.readouterr().out == "StepLR: the rate of group 0 is now 5.0000e-01\n"


def test_schedules_on_one_optimizer_multiply():
    optimizer, decay = make(pw, "exponential")
    warmup = lr_scheduler.LinearLR(optimizer, 0.5, 1.0, 2)
    decay.step()
    warmup.step()
    assert optimizer.param_groups[0]["lr"] == pytest.approx(0.1 * 0.9 * 0.75)


@pytest.mark.parametrize("name", ["restarts", "equal restarts"])
def test_warm_restarts_go_on_from_a_fractional_epoch(name):
    def rates(library):
        optimizer, scheduler = make(library, name)
        optimizer.step()
        scheduler.step(2.5)
        return trace(optimizer, scheduler, range(12))

    np.testing.assert_allclose(rates(pw), rates(torch), rtol=1e-9, atol=1e-12)


def test_warm_up_then_cosine():
    optimizer = pw.optim.SGD([pw.nn.Parameter(pw.zeros(1))], 2.0)
    rows = trace(optimizer, lr_scheduler.WarmupCosineLR(optimizer, 3, 5, 0.1), range(7))
    assert [row[0][0] for row in rows] == pytest.approx([0.5, 1, 1.5, 2, 1.1, 0.2, 0.2])


@pytest.mark.parametrize("schedule_first", [False, True])
def test_steps_once_per_compiled_call(device, schedule_first):
    param = pw.nn.Parameter(pw.zeros(1))
    optimizer = pw.optim.SGD([param], 1.0)
    scheduler = lr_scheduler.ExponentialLR(optimizer, 0.5)

    @pw.compile
    def step():
        param.grad = pw.ones(1)
        for each in (scheduler, optimizer) if schedule_first else (optimizer, scheduler):
            each.step()

    for _ in range(3):
        step()
    assert param.item() == (-0.875 if schedule_first else -1.75)
    assert scheduler.get_last_lr() == [0.125] and step.explain().replays == 2


def test_mistakes_are_named_and_change_nothing():
    optimizer, scheduler = make(pw, "step")
    before = scheduler.state_dict()
    for action, message in [
        (lambda: scheduler.load_state_dict(make(pw, "cosine")[1].state_dict()), "another scheduler"),
        (lambda: lr_scheduler.LambdaLR(optimizer, [abs]), "1 values for 2 groups"),
        (lambda: lr_scheduler.StepLR(None, 1), "expected an optimizer"),
    ]:
        with pytest.raises(pw.Error, match=message):
            action()
    assert scheduler.state_dict() == before
