import ast
from collections import Counter
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from collstream.agents.catalogue import CATALOGUE, PREFIX
from collstream.agents.metrics import MAX_CLASS_SERIES, OTHER_CLASSES, RECENT_LABELS, Metrics

ROOT = Path(__file__).parents[2]


def scrape(metrics):
    samples = [s for family in text_string_to_metric_families(metrics.render().decode()) for s in family.samples]
    return {(s.name.removeprefix(PREFIX), *(s.labels[label] for label in sorted(s.labels))): s.value for s in samples}


def test_counters_start_at_zero_and_scores_are_absent_until_a_label():
    found = scrape(Metrics(Counter(), list))
    assert found["records_total",] == found["checkpoints_total", "trainer", "failed"] == 0
    assert found["memory_bytes", "process"] > 1e6
    assert not {"accuracy", "balanced_accuracy", "recall", "model_age_seconds"} & {key[0] for key in found}


def test_a_class_that_was_never_found_has_a_zero_not_a_gap():
    found = scrape(Metrics(Counter({("scored_total", "fault", "wrong"): 3}), list))
    assert found["scored_total", "fault", "right"] == found["recall", "fault"] == 0


def test_gauges_of_partitions_add_up_or_give_the_worst():
    gauges = [(("waiting_records",), 3), (("waiting_records",), 4), (("classes",), 2), (("classes",), 3)]
    found = scrape(Metrics(Counter(), lambda: gauges))
    assert (found["waiting_records",], found["classes",]) == (7, 3)


def test_scores_follow_recent_labels_and_keep_a_rare_class():
    counters = Counter({("scored_total", "ok", "wrong"): 9000, ("scored_total", "fault", "right"): 3})
    counters["scored_total", "fault", "wrong"] = 1
    metrics = Metrics(counters, list)
    assert scrape(metrics)["accuracy",] == pytest.approx(3 / 9004)
    for _ in range(RECENT_LABELS // 100):
        counters.update({("scored_total", "ok", "right"): 90, ("scored_total", "ok", "wrong"): 10})
        found = scrape(metrics)
    assert found["accuracy",] == found["recall", "ok"] == pytest.approx(0.9)
    assert found["recall", "fault"] == 0.75
    assert found["balanced_accuracy",] == pytest.approx(0.825)
    assert scrape(metrics)["accuracy",] == found["accuracy",]


def test_classes_past_the_limit_share_one_series():
    counters = Counter({("scored_total", f"order-{n}", "wrong"): 1 for n in range(MAX_CLASS_SERIES + 50)})
    found = scrape(Metrics(counters, list))
    assert len({key[1] for key in found if key[0] == "scored_total"}) == MAX_CLASS_SERIES + 1
    assert found["scored_total", OTHER_CLASSES, "wrong"] == 50


def test_a_class_name_stays_text():
    name = 'é"} 1\ncollstream_healthy 0 \\'
    found = scrape(Metrics(Counter({("scored_total", name, "right"): 1}), list))
    assert found["recall", name] == 1
    assert ("healthy",) not in found


def test_a_count_that_the_catalogue_lacks_stops_nothing():
    counters = Counter({("novel_total",): 1, ("labels_total", "extra"): 1, ("records_total",): 2})
    found = scrape(Metrics(counters, list))
    assert (found["records_total",], found["labels_total",]) == (2, 0)


def test_scores_follow_corrections():
    counters = Counter({("scored_total", "ok", "right"): 60, ("scored_total", "fault", "wrong"): 40})
    metrics = Metrics(counters, list)
    assert scrape(metrics)["accuracy",] == 0.6
    counters.update({("scores_withdrawn_total", "fault", "wrong"): 40, ("scored_total", "ok", "right"): 30})
    found = scrape(metrics)
    assert found["accuracy",] == found["balanced_accuracy",] == 1


def source_nodes():
    for floor in ("agents", "learning", "pipeline", "runtime", "serializers"):
        for path in (ROOT / floor).rglob("*.py"):
            yield from ast.walk(ast.parse(path.read_text(encoding="utf-8")))


def reported_keys():
    """Each literal key in the source: of a counter, or the first of a pair inside a function named `gauges`."""
    for node in source_nodes():
        keys = []
        if isinstance(node, ast.Subscript) and "counters" in ast.unparse(node.value):
            keys = [node.slice]
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "count_class":
            keys = [ast.Tuple(node.args[1:4])]
        elif isinstance(node, ast.FunctionDef) and node.name.endswith("gauges"):
            keys = [pair.elts[0] for pair in ast.walk(node) if isinstance(pair, ast.Tuple) and pair.elts]
        for key in keys:
            if isinstance(key, ast.Tuple) and isinstance(key.elts[0], ast.Constant):
                yield key.elts[0].value, len(key.elts) - 1


def test_the_catalogue_is_what_the_source_reports():
    derived = {("accuracy", 0), ("balanced_accuracy", 0), ("recall", 1)}
    assert {*reported_keys(), *derived} == {(name, len(metric.labels)) for name, metric in CATALOGUE.items()}


def test_every_reason_for_a_dead_letter_is_listed():
    calls = [node for node in source_nodes() if isinstance(node, ast.Call) and ast.unparse(node.func) == "RefusedError"]
    codes = {call.args[0].value for call in calls if isinstance(call.args[0], ast.Constant)}
    assert codes
    assert codes <= set(CATALOGUE["dead_letters_total"].labels["reason"])
