import pytest

from collstream.learning.features.columns import encode
from collstream.learning.features.hashing import CATEGORY, NUMBER, WORD, as_category, entries, token_hash
from collstream.learning.features.numbers import read_quantity

NUMBERS = {
    "21.5": 21.5,
    " -3 ": -3,
    "+7": 7,
    ".5": 0.5,
    "12.": 12,
    "0021.50": 21.5,
    "1.5E-3": 0.0015,
    "2e5": 200_000,
    "\u22124.25": -4.25,
    "\uff11\uff12.\uff15": 12.5,
    "12,5": 12.5,
    "0,125": 0.125,
    "1,2e3": 1200,
    "1,234": 1234,
    "1.234": 1.234,
    "1,234.5": 1234.5,
    "1.234,5": 1234.5,
    "1.234.567": 1_234_567,
    "1\u202f234,5": 1234.5,
    "1 234.5": 1234.5,
    "1\u2019234.50": 1234.5,
    "12,34,567.5": 1_234_567.5,
    "45%": 45,
    "45,5 %": 45.5,
    "%45": 45,
    "$1,200.00": 1200,
    "-$5.25": -5.25,
    "$-5.25": -5.25,
    "($1,200.50)": -1200.5,
    "$ (12.50)": -12.5,
    "(3.5%)": -3.5,
    "12.50-": -12.5,
    "1.234,50- EUR": -1234.5,
    "1.234 €": 1234,
    "€1,234": 1234,
    "R$ 9,90": 9.9,
    "USD 12.5": 12.5,
    "12.5USD": 12.5,
    "CHF 1'200.50": 1200.5,
    "$3.4M": 3_400_000,
    "1.2k": 1200,
    "21.5 °C": 21.5,
    "21.5\u2103": 21.5,
    "293.15 K": 293.15,
    "-70dBm": -70,
    "850 ms": 0.85,
    "2 min": 120,
    "1.5 GB": 1.5e9,
    "4KiB": 4096,
    "12 µm": 12e-6,
    "3.2 m³/h": 3.2,
    "9.8 m/s²": 9.8,
    "65 m²": 65,
    "1.1 kWh": 1100,
    "12 pcs": 12,
    "3 marks": 3,
    "<0.5": 0.5,
    "00:05:30": 330,
    "1 days 00:00:01.5": 86_401.5,
    "PT1H30M": 5400,
    "1h30m": 5400,
}
OTHERS = [
    *("", "-", ".", "e5", "NaN", "inf", "1e999", "0x1F", "1_000", "10²", "--5", "-5-", "(-5)", "1,2,3", "1,23,4"),
    *("1.2.3", "v1.2", "10.0.0.1", "192.168.100.200", "P-204", "A1", "3rd", "10W40", "5more", "12-B", "555-1234"),
    *("2026-03-03", "03/03/2026", "3.3.2026", "2026-03-03T08:15:00Z", "3 May", "3 Sept", "2026-03", "08:15", "120/80"),
    *("12 Main Street", "error 42", "5 of 7", "48.1, 11.5", "4111111111111111", "+49 30 1234567", "(030) 1234"),
]


@pytest.mark.parametrize("text", NUMBERS)
def test_a_number_is_a_number_however_it_is_written(text):
    assert next(entries({"x": text})) == ("x", NUMBER, NUMBERS[text])


@pytest.mark.parametrize("text", OTHERS)
def test_codes_dates_and_text_are_not_numbers(text):
    found = list(entries({"x": text}))
    assert found[0] == ("x", CATEGORY, text)
    assert NUMBER not in [kind for _, kind, _ in found]


@pytest.mark.parametrize("text", ["007", "7", "90210", "2.1", "2.10", "250.01", "12E45", "12A", "4K", "3 errors"])
def test_what_may_be_a_code_is_still_its_category(text):
    for _ in range(2):  # The second time, hashes are remembered.
        rows = encode([{"x": text, "y": 1, "z": 2}])
        assert rows.kinds[:2].tolist() == [NUMBER, CATEGORY]
        assert rows.tokens[1] == token_hash("x", CATEGORY, text)


def test_what_is_surely_a_number_is_no_category_but_its_unit_is():
    assert list(entries({"x": "-21.5", "y": "0.4812"})) == [("x", NUMBER, -21.5), ("y", NUMBER, 0.4812)]
    assert list(entries({"x": "2.5 kg"})) == [("x", NUMBER, 2500), ("x", CATEGORY, "g")]


def test_the_decimal_mark_decides_only_what_is_in_doubt():
    assert [read_quantity(text, "comma").value for text in ("1,234", "1.234", "1.5")] == [1.234, 1234, 1.5]
    assert [read_quantity(text, "point").value for text in ("1,234", "1.234 €", "1,5")] == [1234, 1.234, 1.5]


def test_a_code_can_be_kept_from_being_a_number():
    assert list(entries({"x": as_category("90210")})) == [("x", CATEGORY, "90210")]
    assert as_category("fan is noisy") == "fan is noisy"


def test_json_in_a_string_is_its_fields():
    inner = {"heat": 1.5, "mode": "eco", "fft": [1, 2]}
    assert list(entries({"x": ' {"heat": 1.5, "mode": "eco", "fft": [1, 2]}'})) == list(entries({"x": inner}))
    assert list(entries({"x": "[1, 2]"})) == list(entries({"x": [1, 2]}))
    assert ("x", WORD, "low") in entries({"x": "[warn] low oil"})


def test_a_list_of_numbers_in_quotes_is_a_vector():
    assert list(entries({"x": ["-1.5", None, "0.1234"]})) == [("x.0", NUMBER, -1.5), ("x.2", NUMBER, 0.1234)]
    assert list(entries({"x": ["404", "eco"]})) == [("x", CATEGORY, "404"), ("x", CATEGORY, "eco")]
    assert ("x", CATEGORY, "404") in entries({"x": ["404", "500"]})


def test_what_strings_hold_takes_no_record_past_a_limit():
    assert encode([{f"x{n}": "7" for n in range(4096)}]).kinds.tolist() == [CATEGORY] * 4096
    assert encode([{"x": str(list(range(5000))).replace(" ", "")}]).kinds.tolist() == [CATEGORY]
    assert list(entries({"x": "[" * 50 + "]" * 50})) == [("x", CATEGORY, "[" * 50 + "]" * 50)]
