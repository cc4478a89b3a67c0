"""Special functions, complex numbers, Fourier transforms and linear algebra.

Their gradients are made of other ops, and would compile many shaders. So most are left to `tests/maths`.
"""

from .case import case, given, positive, real, unit

NAN = float("nan")


def _parts(*results):
    """The runner compares real tensors."""
    return tuple(
        part for x in results for part in ((x.real, x.imag.resolve_neg()) if x.is_complex() else (x,))
    )


# ruff: noqa: E501
# fmt: off
def cases(lib, F):
    return [*_special(lib), *_complex(lib), *_fourier(lib), *_linalg(lib)]


def _special(lib):
    return [
        case("lgamma", lambda x: lib.lgamma(x), given([0.01, 0.7, 1.0, 1.4, 2.0, 3.3, 4.6, 30.0, -0.4, -2.7]), atol=2e-6),
        case("gamma-family", lambda x: (lib.digamma(x), x.polygamma(0), lib.polygamma(1, x), lib.mvlgamma(x, 1), x.clone().lgamma_()), positive(6).fixed),
        case("series", lambda x: (lib.erfc(x), lib.erfinv(x), x.clone().erfinv_(), lib.i0(x), lib.sinc(x)), unit(6).fixed),
        case("xlogy", lambda x, y: lib.xlogy(x, y), given([0.0, 0.0, 0.0, 1.0, 2.0]).fixed, given([0.0, -1.0, NAN, 0.0, 3.0]).fixed),
    ]


def _complex(lib):
    def parts(x, r):
        z = lib.complex(x, r)
        assert lib.is_complex(z) and not r.is_complex()
        return _parts(lib.real(z), lib.imag(z), lib.angle(z), lib.sgn(z), lib.resolve_conj(z), lib.vdot(z, z), lib.conj(z), lib.adjoint(z[None]), x.cfloat(), x.clone().sgn_())

    def turned(x, angle):
        return lib.view_as_real(lib.view_as_complex(x.contiguous()) * lib.polar(lib.ones_like(angle), angle))

    return [
        case("complex-parts", parts, real(3).fixed, positive(3).fixed),
        case("complex-product", turned, real(2, 3, 2), real(3).fixed),
    ]


def _fourier(lib):
    def spectra(x):
        spectrum = lib.stft(x, 8, 2, 8, lib.hamming_window(8), return_complex=True)
        return _parts(spectrum, lib.istft(spectrum, 8, 2))

    return [
        case("fft", lambda x: lib.view_as_real(lib.fft.rfft(x)), real(2, 96)),
        case("stft", spectra, real(2, 16).fixed),
        case("windows", lambda: (lib.hann_window(5), lib.blackman_window(4, False), lib.bartlett_window(5), lib.kaiser_window(4), lib.fft.fftfreq(5, 0.5), lib.fft.rfftfreq(4))),
    ]


def _linalg(lib):
    def on_host(a):
        lower = lib.cholesky(a)
        solved = lib.inverse(a), lib.pinverse(a), lib.cholesky_solve(a, lower), lib.cholesky_inverse(lower), lib.matrix_exp(a), lib.matrix_power(a, -1)
        return lower, *solved, lib.det(a), lib.logdet(a), *lib.slogdet(a), *lib.qr(a), lib.svd(a).S, *lib.lu_unpack(*lib.linalg.lu_factor(a))

    definite = given([[2.0, 0.5, -1.0], [0.5, 3.0, 0.25], [-1.0, 0.25, 4.0]])
    return [
        case("decompositions", on_host, definite.fixed, compiles=False),
        case("solve", lambda a, b: lib.linalg.solve(a, b), definite, real(3, 3), compiles=False),
    ]
