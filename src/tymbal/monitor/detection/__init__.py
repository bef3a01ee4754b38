"""The statistical tests, which all follow `protocol.StatisticalTest`, and their parts."""
