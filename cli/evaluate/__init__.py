"""Backtest a file through the workers' own stages, with no broker, and score it beside six baselines.

FILE is a table (CSV, Excel, Parquet or ARFF), or JSON Lines of messages. It is taken to be in time order.
"""

from .command import add_arguments, run

__all__ = ["add_arguments", "run"]
