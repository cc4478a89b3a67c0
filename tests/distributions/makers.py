"""One of each distribution, from `x` of shape (2, 3) with values in (0.1, 0.9), for either library."""


def covariance(x):
    return x.mT @ x + x[0].diag_embed()


def tril(x):
    return covariance(x).tril()


MAKERS = {
    "Normal": lambda d, x: d.Normal(x[0], x.square()),
    "Laplace": lambda d, x: d.Laplace(x[0], x),
    "Cauchy": lambda d, x: d.Cauchy(x[0], x),
    "Gumbel": lambda d, x: d.Gumbel(x[0], x),
    "Uniform": lambda d, x: d.Uniform(-x[0], 2 * x),
    "Exponential": lambda d, x: d.Exponential(x),
    "Weibull": lambda d, x: d.Weibull(x[0], 4 * x + 1),
    "HalfNormal": lambda d, x: d.HalfNormal(x),
    "HalfCauchy": lambda d, x: d.HalfCauchy(x),
    "LogNormal": lambda d, x: d.LogNormal(x[0], x),
    "Gamma": lambda d, x: d.Gamma(4 * x, x[0]),
    "Chi2": lambda d, x: d.Chi2(6 * x),
    "Beta": lambda d, x: d.Beta(3 * x, 2 * x[0]),
    "Dirichlet": lambda d, x: d.Dirichlet(3 * x),
    "StudentT": lambda d, x: d.StudentT(5 * x, x[0], x[1]),
    "Pareto": lambda d, x: d.Pareto(x[0], 4 * x + 2),
    "InverseGamma": lambda d, x: d.InverseGamma(4 * x + 2, x[0]),
    "FisherSnedecor": lambda d, x: d.FisherSnedecor(5 * x[0] + 2, 9 * x + 4),
    "ContinuousBernoulli": lambda d, x: d.ContinuousBernoulli(x),
    "VonMises": lambda d, x: d.VonMises(x[0], 9 * x.square()),
    "LogisticNormal": lambda d, x: d.LogisticNormal(x, x[0]),
    "of low rank": lambda d, x: d.LowRankMultivariateNormal(x, x.mT, x[0]),
    "LKJCholesky": lambda d, x: d.LKJCholesky(2, 2 * x[0] + 1),
    "Bernoulli": lambda d, x: d.Bernoulli(x),
    "Bernoulli by logits": lambda d, x: d.Bernoulli(logits=x - 0.5),
    "Geometric": lambda d, x: d.Geometric(x),
    "Binomial": lambda d, x: d.Binomial(12, x),
    "NegativeBinomial": lambda d, x: d.NegativeBinomial(5 * x[0], logits=x),
    "Poisson": lambda d, x: d.Poisson(20 * x),
    "Categorical": lambda d, x: d.Categorical(x),
    "Categorical by logits": lambda d, x: d.Categorical(logits=3 * x),
    "OneHotCategorical": lambda d, x: d.OneHotCategorical(x),
    "straight through": lambda d, x: d.OneHotCategoricalStraightThrough(logits=x),
    "Multinomial": lambda d, x: d.Multinomial(5, x),
    "RelaxedBernoulli": lambda d, x: d.RelaxedBernoulli(x[0, 0] + 1, x),
    "RelaxedOneHotCategorical": lambda d, x: d.RelaxedOneHotCategorical(x[0, 0] + 1, logits=x),
    "by covariance": lambda d, x: d.MultivariateNormal(x, covariance(x)),
    "by precision": lambda d, x: d.MultivariateNormal(x[0], None, covariance(x) * x[:, :1, None]),
    "by factor": lambda d, x: d.MultivariateNormal(x, scale_tril=tril(x)),
    "Independent": lambda d, x: d.Independent(d.Normal(x, x[0]), 1),
    "mixture": lambda d, x: d.MixtureSameFamily(d.Categorical(x), d.Normal(5 * x, x[0])),
    "mixture of vectors": lambda d, x: d.MixtureSameFamily(
        d.Categorical(x[:, 0]), d.Independent(d.Laplace(5 * x, x[0]), 1)
    ),
    "squashed": lambda d, x: d.TransformedDistribution(d.Normal(x, x[0]), d.TanhTransform(cache_size=1)),
    "falling": lambda d, x: d.TransformedDistribution(
        d.Exponential(x[0]), [d.PowerTransform(x[0, 0] + 1), d.AffineTransform(x, -2.0)]
    ),
    "on a simplex": lambda d, x: d.TransformedDistribution(d.Normal(x, 0.5), d.StickBreakingTransform()),
    "reshaped": lambda d, x: d.TransformedDistribution(
        d.Normal(x, 1.0),
        d.ComposeTransform(
            [d.SoftplusTransform(), d.AffineTransform(0, x, 1), d.ReshapeTransform((2, 3), (6,))]
        ),
    ),
}
