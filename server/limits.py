"""What one request may ask for."""

MAX_LIST_ITEMS = 1000
PAGE_ALARMS, MAX_PAGE_ALARMS = 100, 1000
