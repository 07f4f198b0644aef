"""The nonparametric maximum likelihood estimate of a mixing distribution."""
