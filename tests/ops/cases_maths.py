"""Special functions, complex numbers, Fourier transforms and linear algebra."""

from .case import case, flags, given, index, positive, real, unit

INF, NAN = float("inf"), float("nan")


# ruff: noqa: E501
# fmt: off
def cases(lib, F):
    return [*_special(lib), *_complex(lib, F), *_fourier(lib), *_linalg(lib)]


def _pairs(lib, *results):
    """The runner compares real tensors."""
    return tuple(lib.stack([x.real, x.imag], -1) if x.is_complex() else x for x in results)


def _flat(lib, *results):
    """As one vector, which takes one backward pass."""
    return lib.cat([x.reshape(-1) for x in _pairs(lib, *results)])


def _special(lib):
    S = lib.special
    return [
        case("lgamma", lambda x: lib.lgamma(x), given([0.01, 0.7, 1.0, 1.4, 2.0, 3.3, 4.6, 30.0, -0.4, -2.7]), atol=2e-6),
        case("gamma-family", lambda x: _flat(lib, lib.digamma(x), x.polygamma(1), lib.polygamma(2, x), lib.mvlgamma(x + 1, 2), x.clone().lgamma_()), positive(6)),
        case("error-functions", lambda x: _flat(lib, lib.erfc(x), S.erfcx(x), S.ndtr(x), S.log_ndtr(x * 4)), real(6)),
        case("quantiles", lambda p: _flat(lib, lib.erfinv(p), (-p).erfinv_(), S.ndtri(p)), unit(6)),
        case("bessel", lambda x: _flat(lib, lib.i0(x), S.i0e(x * 9), S.i1(x), S.i1e(x * 9)), real(6)),
        case("times-log", lambda x, y: _flat(lib, lib.xlogy(x, y), S.xlog1py(x, y), lib.xlogy(2, y), S.entr(y), lib.sinc(x + 0.01)), given([[0.0], [0.6]]), positive(3)),
        case("times-log-edges", lambda x, y: _flat(lib, x.xlogy(y), S.entr(y), lib.sinc(x)), given([0.0, 0.0, 0.0, 1.0]).fixed, given([0.0, -1.0, NAN, 0.0]).fixed, atol=1e-6),
    ]


def _complex(lib, F):
    def of_complex(function):
        return lambda *pairs: _flat(lib, *function(*[lib.complex(x[..., 0], x[..., 1]) for x in pairs]))

    def parts(x, r):
        z, w = lib.view_as_complex(x.contiguous()), lib.polar(r, x[..., 0])
        assert lib.is_complex(z) and not r.is_complex()
        return _flat(lib, lib.real(z), lib.imag(z), lib.view_as_real(z * r), z.abs(), lib.angle(z), lib.sgn(z), lib.conj(w), w.mH, lib.adjoint(z), lib.vdot(z[0], w[1]), lib.resolve_conj(z))

    def written(z, w):
        out = lib.zeros(2, 4, dtype=lib.cfloat)
        out[:, 1:] = z
        out[0, :3] *= w[0]
        out[1, 0] = 2j
        out.imag[0] += 1
        return (out,)

    return [
        case("complex-parts", parts, real(2, 3, 2), positive(2, 3)),
        case("real-as-complex", lambda x: _flat(lib, x.real, x.conj(), x.sgn(), (x + 0).sgn_(), (x.detach() - 0.5).angle(), x.cfloat(), 1j * x, x - 2j), real(5)),
        case("complex-arithmetic", of_complex(lambda z, w: (z * w - z, z / w, 2 / z + w.real, z**3, z**w, z.exp(), z.log(), z.sqrt())), real(2, 3, 2), real(3, 2)),
        case("complex-products", of_complex(lambda z, w: (z @ w.T, lib.einsum("ij,kj,kl->il", z, w, w), z.sum(0), z.mean(), z.cumsum(1))), real(2, 3, 2), real(2, 3, 2)),
        case("complex-shapes", of_complex(lambda z: (z.T.reshape(-1), z[None].expand(2, -1, -1), lib.cat([z, z.real], -1), z.roll(1, -1), F.pad(z, (1, 0)), z[..., 1], *z.chunk(2, -1))), real(2, 4, 2)),
        case("complex-indices", lambda x, m, i: of_complex(lambda z: (z[i], lib.where(m, z, 1j), z.masked_fill(m, 0), z.index_select(0, i)))(x), real(4, 2), flags(4), index(4, 3)),
        case("complex-writes", of_complex(written), real(2, 3, 2), real(2, 3, 2)),
    ]


def _fourier(lib):
    T = lib.fft

    def spectra(x):
        spectrum = lib.stft(x, 8, 2, 6, lib.hamming_window(6), return_complex=True)
        return _flat(lib, spectrum, lib.istft(spectrum * spectrum.abs(), 8, 2, 6, lib.hamming_window(6), length=15))

    return [
        case("fft", lambda x: _flat(lib, T.fft(x), T.ifft(T.fft(x, 7, 0) * 1j, norm="ortho"), T.irfft(T.rfft(x) * (1 + 1j), 5)), real(3, 6)),
        case("fft2", lambda x: _flat(lib, T.fftshift(T.fft2(x)), T.irfft2(T.rfft2(x, norm="forward") * (1 + 1j))), real(2, 3, 4)),
        case("fft-in-factors", lambda x: _flat(lib, T.rfft(x)), real(2, 96)),
        case("fft-of-a-prime", lambda x: _flat(lib, T.fft(x)), real(257)),
        case("stft", spectra, real(2, 16)),
        case("windows", lambda x: x * _flat(lib, lib.hann_window(5), lib.blackman_window(4, False), lib.bartlett_window(5), lib.kaiser_window(4), T.fftfreq(5, 0.5), T.rfftfreq(4)), real(1)),
    ]


def _linalg(lib):
    L = lib.linalg

    def on_host(name, function, *inputs):
        return case(name, lambda *xs: _flat(lib, *function(*xs)), *inputs, rtol=2e-4, compiles=False)

    def dominant(a):
        return a + 6 * lib.eye(3)

    def factored(a, b):
        lower = lib.cholesky(dominant(a @ a.mT))
        return lower, lib.cholesky_solve(b, lower), lib.cholesky_inverse(lower), L.solve_triangular(dominant(a), b, upper=True)

    def spectral(a):
        (u, s, v), (values, vectors) = lib.svd(a), L.eigh(a.mT @ a)
        return s, u * u, u @ v.mT, values, vectors * vectors, lib.pinverse(a)

    return [
        on_host("solvers", lambda a, b: (L.solve(dominant(a), b), lib.inverse(dominant(a)), lib.det(a), lib.logdet(dominant(a)), *lib.slogdet(a)), real(2, 3, 3), real(3, 2)),
        on_host("cholesky", factored, real(2, 3, 3), real(3, 2)),
        on_host("factors", lambda a: (*lib.qr(a), *lib.lu_unpack(*L.lu_factor(a)), lib.matrix_exp(a[:3])), real(4, 3)),
        on_host("spectral", spectral, real(4, 3)),
        case("matrix-products", lambda a: _flat(lib, lib.matrix_power(a, 3), L.multi_dot([a[0], a, a]), L.matrix_norm(a, 1), L.norm(a, -INF), L.cross(a, a.T)), real(3, 3)),
    ]
