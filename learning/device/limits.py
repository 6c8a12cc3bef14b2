"""The bounds on a device's region table, which both the settings and stored blocks must keep."""

MAX_WINDOW, MAX_PEER_SLOTS, MAX_MODELS = 1000, 16, 48
