"""Backtesting: a file or a data frame through the workers' own stages, scored beside baselines."""
