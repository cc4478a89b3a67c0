"""`pw.fft` and `stft` against PyTorch."""

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu.core.ops.fourier import _by_products

from .comparing import assert_agree, draw


def input_for(name, *shape):
    return draw(*shape, kind=np.float64 if name.startswith(("rfft", "ihfft")) else np.complex128)


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_one_dimension(name):
    def results(lib, x):
        settings = [(), (9, 0, "ortho"), (4, -2, "forward"), (1,), (12, -1, "backward")]
        return [getattr(lib.fft, name)(x, *each) for each in settings] + [getattr(lib.fft, name)(x.real)]

    assert_agree(results, input_for(name, 3, 5, 6), order=2)


@pytest.mark.parametrize("name", [f"{kind}fft{n}" for kind in ("", "i", "r", "ir") for n in "2n"])
def test_several_dimensions(name):
    def results(lib, x):
        settings = [{}, {"s": (4, 7)}, {"dim": (2, 0), "norm": "ortho"}, {"s": (-1, 3), "dim": (0, 1)}]
        return [getattr(lib.fft, name)(x, **each) for each in settings]

    assert_agree(results, input_for(name, 3, 5, 6))


def test_shifts():
    def results(lib, x):
        return lib.fft.fftshift(x), lib.fft.ifftshift(x, 1), lib.fft.ifftshift(x.real, (0, -1))

    assert_agree(results, input_for("fft", 3, 5, 6))


@pytest.mark.parametrize("inverse", [False, True])
def test_the_form_for_devices_is_right_for_every_length(inverse):
    for n in [*range(1, 70), 96, 251, 257, 2 * 263, 37 * 41, 1000, 4096]:
        x = draw(2, n, kind=np.complex128)
        found = _by_products(pw.view_as_real(pw.tensor(x, dtype=pw.cdouble)), inverse=inverse)
        expected = np.fft.ifft(x) * n if inverse else np.fft.fft(x)
        np.testing.assert_allclose(pw.view_as_complex(found).numpy(), expected, 0, 1e-12 * n)


@pytest.mark.long
@pytest.mark.parametrize("n", [2**16, 10007])
def test_long_inputs_keep_their_digits(device, n):
    x = draw(n, kind=np.complex64)
    error = pw.fft.fft(pw.tensor(x)).numpy() - np.fft.fft(x.astype(complex))
    assert np.sqrt(np.mean(np.abs(error) ** 2) / (2 * n)) < 6e-7


def test_real_frequencies_have_the_angle_pi(webgpu):
    spectrum = pw.fft.rfft(pw.tensor([-3.0, 1.0] * 263))
    assert spectrum.angle()[::263].tolist() == [np.float32(np.pi)] * 2


def test_autocast_leaves_a_transform_in_float32(webgpu):
    x = draw(40, kind=np.float32)
    with pw.autocast():
        found = pw.fft.irfft(pw.fft.rfft(pw.tensor(x)) * 1)
    np.testing.assert_allclose(found.numpy(), x, atol=2e-6)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"hop_length": 3, "win_length": 11, "normalized": True},
        {"hop_length": 16, "center": False, "onesided": False},
    ],
)
def test_stft_and_back(options):
    def results(lib, x):
        window = lib.hamming_window(options.get("win_length", 16), dtype=x.dtype)
        spectra = lib.stft(x, 16, window=window, return_complex=True, **options)
        twisted = spectra * spectra.abs()
        return spectra, *(lib.istft(twisted, 16, window=window, length=n, **options) for n in (None, 45))

    assert_agree(results, draw(2, 50), order=2)


def test_stft_of_complex_numbers():
    def results(lib, x):
        spectra = x.stft(7, 2, pad_mode="constant")
        return spectra, spectra.istft(7, 2, length=30, return_complex=True)

    assert_agree(results, draw(20, kind=np.complex128))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: pw.fft.fft(x, 0), "at least one point"),
        (lambda x: pw.fft.fft(x, norm="unit"), "norm must be"),
        (lambda x: pw.fft.fft2(x), "out of range"),
        (lambda x: pw.fft.fftn(x, (2, 2), (0,)), "a size for each"),
        (lambda x: pw.fft.rfft(x * 1j), "expected a real tensor"),
        (lambda x: pw.fft.fft(1j), "must be a tensor"),
        (lambda x: pw.stft(x, 4), "return_complex"),
        (lambda x: pw.stft(x, 4, 4, return_complex=True).istft(4, 4, window=pw.hann_window(4)), "zero"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(pw.Error, match=message):
        call(pw.ones(8))
