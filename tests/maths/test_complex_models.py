"""Complex tensors in models: parameters, optimizers, files, custom gradients and compiled steps."""

import copy
import io

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu.serialization import torch_writer
from pytensor_wgpu.utils.checkpoint import checkpoint

from ..compiling import counted
from .comparing import assert_agree, draw


def fourier_operator(lib):
    class Operator(lib.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = lib.nn.Parameter(lib.tensor(draw(2, 2, 3, 2, kind=np.complex64)))
            self.bias = lib.nn.Parameter(lib.zeros(2, 1, 1))
            self.register_buffer("phase", lib.polar(lib.ones(2), lib.arange(2.0)))

        def forward(self, x):
            spectrum = lib.fft.rfft2(x)
            mixed = lib.zeros(spectrum.shape, dtype=lib.cfloat)
            mixed[..., :3, :2] = (
                lib.einsum("bixy,ioxy->boxy", spectrum[..., :3, :2], self.weight) * self.phase
            )
            return lib.fft.irfft2(mixed, x.shape[-2:]) + self.bias

    return Operator()


def trained(lib, name, options, prepare=lambda step: step):
    model, x = fourier_operator(lib), lib.tensor(draw(3, 2, 6, 5, kind=np.float32))
    optimizer = getattr(lib.optim, name)(model.parameters(), **options)

    def step(x):
        optimizer.zero_grad()
        loss = (model(x) - x.roll(1, -1)).square().mean()
        loss.backward()
        lib.nn.utils.clip_grad_norm_(model.parameters(), 0.2)
        optimizer.step()
        return loss.detach()

    step = prepare(step)
    return [step(x).item() for _ in range(4)], model, optimizer, step


def assert_trained_alike(ours, theirs):
    np.testing.assert_allclose(ours[0], theirs[0], 1e-5)
    np.testing.assert_allclose(ours[1].weight.numpy(), theirs[1].weight.detach(), 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Adam", {"lr": 0.05, "weight_decay": 0.01, "amsgrad": True}),
        ("AdamW", {"lr": 0.05}),
        ("SGD", {"lr": 0.5, "momentum": 0.9}),
        ("RMSprop", {"centered": True}),
    ],
)
def test_a_fourier_operator_trains_as_in_pytorch(name, options):
    ours, theirs = (trained(lib, name, options) for lib in (pw, torch))
    assert_trained_alike(ours, theirs)
    state, expected = (each[2].state_dict()["state"][0] for each in (ours, theirs))
    for key in expected.keys() - {"step"}:
        np.testing.assert_allclose(state[key].numpy(), expected[key], 1e-3, 1e-6)
    ours[2].load_state_dict(copy.deepcopy(ours[2].state_dict()))
    for lib, each in ((pw, ours), (torch, theirs)):
        each[3](lib.ones(1, 2, 6, 5))
    assert_trained_alike(ours, theirs)


@pytest.mark.parametrize("device", ["cpu", pytest.param("webgpu-gpu", marks=pytest.mark.long)], indirect=True)
def test_its_step_is_replayed(device):
    ours = trained(pw, "Adam", {"lr": 0.05}, pw.compile)
    assert_trained_alike(ours, trained(torch, "Adam", {"lr": 0.05}))
    assert ours[3].explain().replays >= 2


def test_lbfgs_finds_a_complex_root():
    z = pw.tensor([1 + 1j], requires_grad=True)
    optimizer = pw.optim.LBFGS([z], line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        (loss := (z * z + 4).abs().square().sum()).backward()
        return loss

    optimizer.step(closure)
    assert z.item() == pytest.approx(2j, abs=1e-4)


def test_complex_arguments_and_results_of_a_compiled_function():
    turn, runs = counted(lambda z, out: (out.copy_(z), z * 1j)[1])
    for n in range(4):
        out = pw.zeros(2, dtype=pw.cfloat)
        assert turn(pw.tensor([n + 1j, 2]), out).tolist() == [n * 1j - 1, 2j]
        assert out.tolist() == [n + 1j, 2]
    assert len(runs) == 1


@pytest.mark.parametrize(
    ("save", "load"), [(pw.save, pw.load), (torch.save, pw.load), (torch_writer.save, torch.load)]
)
def test_a_state_dict_goes_through_files(save, load):
    source, target = (fourier_operator(torch if f in (torch.save, torch.load) else pw) for f in (save, load))
    target.weight.data.zero_()
    save(source.state_dict() | {"view": source.weight.detach()[1, :, 1:].mT}, file := io.BytesIO())
    state = load(io.BytesIO(file.getvalue()))
    assert state.pop("view").tolist() == source.weight[1, :, 1:].mT.tolist()
    target.load_state_dict(state)
    assert target.weight.tolist() == source.weight.tolist()


@pytest.mark.filterwarnings("ignore")
def test_layers_can_be_made_complex_and_real_again():
    made, cast = pw.nn.Linear(3, 2, dtype=pw.cfloat), pw.nn.Linear(3, 2).to(pw.cfloat)
    assert made.weight.imag.all() and not cast.weight.imag.any()
    cast.load_state_dict(made.state_dict())
    x = draw(4, 3, kind=np.complex64)
    np.testing.assert_allclose(
        cast(pw.tensor(x)).numpy(), x @ made.weight.numpy().T + made.bias.numpy(), 1e-5
    )
    assert type(cast.to(pw.float32).weight) is pw.nn.Parameter and cast.weight.requires_grad
    assert cast.weight.equal(made.weight.real)


def test_custom_gradients_hooks_and_checkpoints():
    def results(lib, z, x):
        class Scaled(lib.autograd.Function):
            @staticmethod
            def forward(ctx, z, x):
                ctx.save_for_backward(z, x)
                return z * x, x * 1j

            @staticmethod
            def backward(ctx, g, h):
                z, x = ctx.saved_tensors
                return g * x, (g * z.conj()).real + h.imag

        hooked = z * 2
        hooked.register_hook(lambda g: g * 1j)
        rerun = checkpoint if lib is pw else lambda function, *inputs: function(*inputs)
        return *Scaled.apply(z, x), hooked, rerun(lambda z, x: (z * x).exp() * z, z, x)

    assert_agree(results, draw(3, kind=np.complex128), draw(2, 3))


def test_gradcheck_sees_a_missing_conjugate():
    class Square(pw.autograd.Function):
        @staticmethod
        def forward(ctx, z):
            ctx.save_for_backward(z)
            return z * z

        @staticmethod
        def backward(ctx, g):
            return 2 * g * ctx.saved_tensors[0]

    z = pw.randn(2, dtype=pw.cfloat, requires_grad=True)
    assert pw.gradcheck(lambda z: z * z, z)
    assert not pw.gradcheck(Square.apply, z, raise_exception=False)


def rotary(lib, x):
    angles = lib.outer(lib.arange(8).to(x.dtype), 0.5 ** lib.arange(3).to(x.dtype))
    turns = lib.polar(lib.ones_like(angles), angles)
    return lib.view_as_real(lib.view_as_complex(x.reshape(2, 8, -1, 2)) * turns.view(1, 8, 3)).flatten(2)


def state_space_convolution(lib, x):
    poles = -x[0, :, :3].exp() + 1j * x[1, :, :3]
    weights = lib.view_as_complex(x[0].view(8, 3, 2)) * (poles.exp() - 1) / poles
    kernel = 2 * lib.einsum("hn,hnl->hl", weights, (poles.unsqueeze(-1) * lib.arange(6)).exp()).real
    return lib.fft.irfft(lib.fft.rfft(x, n=12) * lib.fft.rfft(kernel, n=12), n=12)[..., :6]


def stft_loss(lib, x):
    window = lib.hann_window(12, dtype=x.dtype)
    a, b = lib.stft(x.flatten(1), 16, 4, 12, window, return_complex=True).abs().clamp(min=1e-4)
    return lib.norm(a - b, p="fro") / lib.norm(b) + (a.log() - b.log()).abs().mean()


@pytest.mark.parametrize(
    "model",
    [rotary, state_space_convolution, stft_loss, lambda lib, x: lib.fft.fft(lib.fft.fft(x), dim=-2).real],
)
def test_well_known_layers(model):
    assert_agree(model, draw(2, 8, 6), order=2)
