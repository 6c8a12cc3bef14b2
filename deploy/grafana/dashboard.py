"""Writes the Grafana dashboard. Grafana's own builders know its schema, so a misspelt field fails here."""

import json
import re
from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as models

OUTPUT = Path(__file__).parent / "dashboards" / "collstream.json"
SOURCE = kinds.DataSourceRef(type_val="prometheus", uid="prometheus")
SHARE, PER_SECOND = "percentunit", "cps"


def series(name: str, labels: str = "") -> str:
    return f'collstream_{name}{{job="$deployment"{labels and ", "}{labels}}}'


def rate(name: str, by: str = "", labels: str = "") -> str:
    return f"sum by ({by}) (rate({series(name, labels)}[$__rate_interval]))"


def count(name: str, span: str, by: str = "", labels: str = "") -> str:
    return f"sum by ({by}) (increase({series(name, labels)}[{span}]))"


def scored(span: str, by: str, labels: str = "") -> str:
    """Less the scores of labels that were later corrected or withdrawn."""
    given = count("scored_total", span, by, labels)
    return f"({given} - {count('scores_withdrawn_total', span, by, labels)} or {given})"


def right(span: str, by: str = "") -> str:
    """From the counters: a mean of the workers' own gauges would weigh a quiet worker like a busy one."""
    hits = scored(span, by, 'outcome="right"')
    return f"(clamp({hits} / ({scored(span, by)} > 0), 0, 1))"


def shares(name: str, by: str, labels: str = "") -> str:
    return f"{count(name, '$span', by, labels)} / on () group_left () ({count(name, '$span', '', labels)} > 0)"


def or_none(expression: str, label: str) -> str:
    """Only the lines above zero; failing those, one named `none`, so that all being well does not look like a gap."""
    return f'{expression} > 0 or on () label_replace(vector(0), "{label}", "none", "", "")'


def with_trial(expression: str) -> str:
    return expression.replace('job="$deployment"', 'job=~"$deployment(-trial)?"')


def query(place: int, legend: str, expression: str) -> prometheus.Dataquery:
    expression = re.sub(r" by \(\) ", "", expression)
    return prometheus.Dataquery().datasource(SOURCE).ref_id("ABCDE"[place]).legend_format(legend).expr(expression)


def figure(title: str, unit: str, about: str, expression: str, legend: str = "") -> stat.Panel:
    panel = stat.Panel().title(title).description(about).unit(unit).datasource(SOURCE).span(4).height(4)
    return (
        panel.with_target(query(0, legend or title, expression).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .color_mode(kinds.BigValueColorMode.NONE)
        .graph_mode(kinds.BigValueGraphMode.NONE)
        .text_mode(kinds.BigValueTextMode.VALUE_AND_NAME if legend else kinds.BigValueTextMode.VALUE)
        .no_value("no labels" if unit == SHARE else "no workers")
    )


def graph(title: str, unit: str, about: str, lines: dict[str, str]) -> timeseries.Panel:
    panel = timeseries.Panel().title(title).description(about).unit(unit).datasource(SOURCE).span(8).height(8).min(0)
    for place, (legend, expression) in enumerate(lines.items()):
        panel.with_target(query(place, legend, expression).range())
    legend = common.VizLegendOptions().show_legend(True).display_mode(kinds.LegendDisplayMode.LIST)
    tooltip = common.VizTooltipOptions().mode(kinds.TooltipDisplayMode.MULTI)
    panel.legend(legend.placement(kinds.LegendPlacement.BOTTOM)).tooltip(tooltip).no_value("none")
    return panel.max(1) if unit == SHARE else panel


RAREST = f"bottomk(1, sum by (class) ({series('scored_total')}) > 0)"
PROCESS = series("memory_bytes", 'part="process"')
PARTS = series("memory_bytes", 'part!="process"')
CHECKPOINTS = rate("checkpoints_total", "agent")
ALERTS = 'ALERTS{job="$deployment", alertstate="firing"}'

# fmt: off
ROWS = {
    "Is it working?": [
        figure("Accuracy", SHARE, "Of the answers whose labels came in the time shown, the share that were right.",
               right("$__range")),
        figure("Balanced accuracy", SHARE, "The mean recall of the classes, over the time shown.",
               f"avg{right('$__range', 'class')}"),
        figure("Rare-class recall", SHARE, "The recall of the class with the fewest labels, over the time shown.",
               f"{right('$__range', 'class')} and on (class) {RAREST}", "{{class}}"),
        figure("Memory", "bytes", "The resident memory of all the workers.", f"sum({PROCESS})"),
        figure("Throughput", PER_SECOND, "Records answered a second, over the last minute.",
               f"sum(rate({series('records_total')}[1m]))"),
        figure("Lag", "short", "Messages and internal batches not yet read. It should keep returning to near zero.",
               f"sum({series('lag_messages')})"),
    ],
    "Answers": [
        graph("Accuracy over time", SHARE, "Of the answers really given, scored when their labels come.",
              {"accuracy": right("$span"), "balanced": f"avg{right('$span', 'class')}"}),
        graph("Recall by class", SHARE, "The share of each class's records that were answered with it.",
              {"{{class}}": right("$span", "class")}),
        graph("Who answers", SHARE, "The kind of model with the most weight: the device's, the fleet's or a peer's.",
              {"{{model}}": shares("answers_total", "model")}),
    ],
    "Alarms": [
        graph("Open alarms", "short", "And the incidents that wait for room in the budget. Set COLLSTREAM_ALARM_ON.",
              {"open": f"sum({series('open_alarms')})", "withheld": f"sum({series('withheld_alarms')})"}),
        graph("Alarms opened and closed", "short", "In each span. Many that are dismissed call for a stricter rule.",
              {"opened: {{class}}": or_none(count("alarms_opened_total", "$span", "class"), "class"),
               "closed: {{cause}}": or_none(count("alarms_closed_total", "$span", "cause"), "cause"),
               "opened without reasons": count("alarms_unexplained_total", "$span")}),
        graph("Alarm probability", SHARE, "From which records add up to an alarm. A budget moves it from day to day.",
              {"probability": f"max({series('alarm_probability')})"}).no_value("alarms are off"),
    ],
    "Records and labels": [
        graph("Records and labels", PER_SECOND, "Records answered, labels joined, and records that gave up waiting.",
              {"records": rate("records_total"), "labels joined": rate("labels_total"),
               "expired": rate("records_expired_total"), "dropped past the limit": rate("waiting_dropped_total")}),
        graph("Waiting", "short", "Records that wait for a label, and labels that came before their record.",
              {"records": f"sum({series('waiting_records')})", "labels": f"sum({series('waiting_labels')})"}),
        graph("Drift flags", "short", "Devices newly flagged as drifting, in each span.",
              {"flags": count("drift_flags_total", "$span")}),
        graph("Broken features", "short", "Features that the models rely on: missing, of another type, or stuck.",
              {"{{feature}}": or_none(f"max by (feature, fault) ({series('broken_feature')})", "feature")}),
    ],
    "IUSDS and the fleet's models": [
        graph("Class shares before and after IUSDS", SHARE, "Of the rows that chunks stand for, and of those kept.",
              {"{{class}}, before": shares("chunk_rows_total", "class", 'stage="before"'),
               "{{class}}, after": shares("chunk_rows_total", "class", 'stage="after"')}),
        graph("Rows removed by each step", "short", "In each span. Random removal takes what the other steps leave.",
              {"{{step}}": count("chunk_removed_total", "$span", "step")}),
        graph("Model age", "s", "Since the slowest worker last got one. Models are renewed only while labels come.",
              {"{{kind}}": f"max by (kind) ({series('model_age_seconds')})"}),
    ],
    "Beside a trial of other settings": [
        graph("Accuracy, compared", SHARE, "A trial is a copy that reads the same topics. See docs/operating.md.",
              {"{{job}}": with_trial(right("$span", "job"))}),
        graph("Balanced accuracy, compared", SHARE, "The mean recall of the classes.",
              {"{{job}}": with_trial(f"avg by (job) {right('$span', 'job, class')}")}),
        graph("Open alarms, compared", "short", "A trial's alarms go to its own topic.",
              {"{{job}}": with_trial(f"sum by (job) ({series('open_alarms')})")}),
    ],
    "Workers": [
        graph("Alerts firing", "short", "docs/operating.md says what to do for each.",
              {"{{alertname}}": or_none(f"count by (alertname) ({ALERTS})", "alertname")}),
        graph("Lag by agent", "short", "The router counts your messages. The other agents count batches.",
              {"{{agent}}": f"sum by (agent) ({series('lag_messages')})"}),
        graph("Dead letters", "short", "Messages refused in each span, by reason.",
              {"{{reason}}": or_none(count("dead_letters_total", "$span", "reason"), "reason")}),
        graph("Checkpoints", "short", "In each span. After a failed one, a partition is restored and its work redone.",
              {"{{agent}}, {{outcome}}": count("checkpoints_total", "$span", "agent, outcome")}),
        graph("Checkpoint time", "s", "The mean for a partition. It should stay well below the time between them.",
              {"{{agent}}": f"{rate('checkpoint_seconds_total', 'agent')} / ({CHECKPOINTS} > 0)"}),
        graph("Memory by part", "bytes", "Summed over the workers. Their resident memory holds the other parts.",
              {"resident": f"sum({PROCESS})", "{{part}}": f"sum by (part) ({PARTS})"}),
        graph("Processor", "short", "Cores in use. A worker that stays near one is full.",
              {"{{service}} {{instance}}": rate("cpu_seconds_total", "service, instance")}),
        graph("Partitions", "short", "How the devices agent's partitions are shared among its workers.",
              {"{{instance}}": series("leases", 'agent="devices"')}),
        graph("Clock behind", "s", "How far the slowest partition's time is behind the present. Waits run on it.",
              {"behind": f"max({series('clock_behind_seconds')})"}),
    ],
}
# fmt: on


def render() -> str:
    # Grafana opens on the first value, and with the busiest first that is the demo until real records come.
    deployment = (
        dashboard.QueryVariable("deployment")
        .label("Deployment")
        .datasource(SOURCE)
        .query("query_result(sort_desc(sum by (job) (collstream_records_total)))")
        .regex('/job="([^"]+)"/')
        .sort(models.VariableSort.DISABLED)
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
    )
    spans = [models.VariableOption(selected=span == "5m", text=span, value=span) for span in ("1m", "5m", "1h", "1d")]
    span = (
        dashboard.IntervalVariable("span")
        .label("Span")
        .description("How much time each point of a share or count covers. Lengthen it when labels are few.")
        .values(",".join(str(option.value) for option in spans))
        .options(spans)
        .current(spans[1])
    )
    board = dashboard.Dashboard("collstream").uid("collstream").readonly().time("now-30m", "now").refresh("10s")
    board.tooltip(models.DashboardCursorSync.CROSSHAIR).with_variable(deployment).with_variable(span)
    for row, (title, panels) in enumerate(ROWS.items(), 1):
        board.with_row(dashboard.Row(title).id(100 * row))
        for place, panel in enumerate(panels, 1):
            board.with_panel(panel.id(100 * row + place))
    return json.dumps(board.build(), cls=JSONEncoder, indent=1) + "\n"


if __name__ == "__main__":
    OUTPUT.write_text(render(), encoding="utf-8")
