"""The units and currencies that may stand beside a number."""

_PREFIXES = {"n": 1e-9, "μ": 1e-6, "u": 1e-6, "m": 1e-3, "": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_METRIC = ("s", "m", "g", "l", "L", "A", "Ah", "V", "VA", "W", "Wh", "J", "N", "Nm", "Hz", "Pa", "bar", "Ω", "bps", "B")
_SECONDS = {"sec": 1, "second": 1, "min": 60, "minute": 60, "hr": 3600, "hour": 3600, "day": 86_400, "week": 604_800}
_UNSCALED = "% ‰ ° °C °F ºC ºF deg degC degF C F K rpm RPM psi PSI dB dBm dBA ppm ppb lx mph km/h kph m/s lb lbs oz ft"
_CODES = "USD EUR GBP JPY CHF CNY INR CAD AUD NZD SEK NOK DKK PLN CZK HUF BRL MXN ZAR KRW SGD HKD TRY RUB AED IDR"

CURRENCY_SIGNS = "$€£¥₹₩₽₺₪฿₫₴₦₱"
CURRENCY_NAMES = (*_CODES.split(), "kr.", "kr", "Rs.", "Rs", "Rp", "zł", "Kč", "Fr.")
# Thousands, millions and billions, as in 1.2k or $3M.
MAGNITUDES = {"k": 1e3, "K": 1e3, "M": 1e6, "bn": 1e9}

# Each spelling's base unit and its size in that unit, so that 850 ms is less than 1.2 s.
UNITS: dict[str, tuple[str, float]] = {
    **{prefix + unit: (unit.replace("L", "l"), size) for unit in _METRIC for prefix, size in _PREFIXES.items()},
    **{word + plural: ("s", size) for word, size in _SECONDS.items() for plural in ("", "s")},
    **{f"{prefix}iB": ("B", 1024.0**power) for power, prefix in enumerate("KMGT", 1)},
    **{name: (name, 1.0) for name in (*_UNSCALED.split(), *CURRENCY_SIGNS, *CURRENCY_NAMES)},
    "h": ("s", 3600),
    "d": ("s", 86_400),
    "cm": ("m", 0.01),
    "hPa": ("Pa", 100),
    "bytes": ("B", 1),
}
