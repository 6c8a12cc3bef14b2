"""The settings that only a backtest has."""

from dataclasses import dataclass

from ...settings import Settings, setting


@dataclass(frozen=True)
class BacktestOptions(Settings):
    """The backtest."""

    label_rate: float = setting(1.0, "share of a table's labels that are learned; all are scored", least=0, most=1)
    label_delay: int = setting(0, "rows of a table between a record and its label", least=0, most=1_000_000)
    baselines: bool = setting(True, "also run the four baselines that learn; false is quicker")
