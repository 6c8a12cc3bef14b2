// A device's recent records, as rows of charts over one axis. Records are spaced evenly, so bursts do not pile up.

import { code, h, isInUse, put, redraw, svg, text } from "./dom.js";
import { amount, count, moment, percent, plural } from "./format.js";
import { state } from "./states.js";

const MAX_CLASSES = 4;
const TICKS = [0, 0.25, 0.5, 0.75, 1];

/** Drawn in units of one record across and 100 up, and stretched to fit. */
function plot(points, ...shapes) {
  return svg("svg", { viewBox: `0 0 ${points} 100`, preserveAspectRatio: "none", "aria-hidden": "true" }, shapes);
}

/** The runs of neighbouring points for which `key` gives the same value, other than null. */
function runs(values, key = (value) => value) {
  const found = [];
  values.forEach((value, at) => {
    const last = found.at(-1);
    if (value === null) return;
    if (last?.end === at && last.key === key(value)) last.end += 1;
    else found.push({ key: key(value), start: at, end: at + 1 });
  });
  return found;
}

function line(values, height, colour, filled) {
  return runs(values, () => true).map(({ start, end }) => {
    const points = values.slice(start, end).map((value, at) => `${start + at + 0.5},${(100 - 100 * height(value)).toFixed(1)}`);
    return [
      filled && svg("path", { class: "area", style: { fill: colour }, d: `M${start + 0.5},100L${points.join(" ")}V100z` }),
      svg("path", { class: end - start > 1 ? "line" : "line dot", style: { stroke: colour }, d: `M${points.join(" ")}h0` }),
    ];
  });
}

function strip(values, colourOf) {
  return runs(values).map(({ key, start, end }) => svg("rect", { x: start, width: end - start, height: 100, style: { fill: colourOf(key) } }));
}

const swatch = (colour) => h("i.swatch", { style: { background: colour } });

/** The usual class is grey, and the others take the palette in turn. */
function classColours(recent, alarms, status) {
  const total = (series) => series.values.reduce((sum, value) => sum + value, 0);
  const ranked = recent.probabilities.toSorted((a, b) => total(b) - total(a)).map((series) => series.class);
  const usual = status?.raises_alarms || ranked.length === 2 ? status?.usual : null; // Of two, one mirrors the other.
  const shown = [...new Set([...alarms.map((alarm) => alarm.class), ...ranked])]
    .filter((name) => ranked.includes(name) && (name !== usual || ranked.length === 1)).slice(0, MAX_CLASSES).sort();
  shown.sort((a, b) => (b === alarms[0]?.class) - (a === alarms[0]?.class));
  return [shown, (name) => (shown.includes(name) ? `var(--class-${shown.indexOf(name)})` : "var(--usual)")];
}

/** Each row has a name, a chart, its scale, and a function that reads out a point. */
function rowsOf(recent, alarms, status, history) {
  const points = recent.times_ms.length;
  const [shown, colourOf] = classColours(recent, alarms, status);
  const classes = shown.map((name) => recent.probabilities.find((series) => series.class === name));
  const rows = [{
    kind: "probability", name: "Probability", scale: ["100%", "50%", "0%"],
    chart: plot(points, [0, 50, 100].map((y) => svg("path", { class: "rule", d: `M0,${y}H${points}` })),
      classes.map((series) => line(series.values, (value) => value, colourOf(series.class), true))),
    read: (at) => (classes.length ? classes.map((series) => h("span.reading", {}, swatch(colourOf(series.class)), text(series.class),
      h("b", {}, series.values[at] === null ? "–" : percent(series.values[at])))) : h("span.faint", {}, "None until a label is learned")),
  }, {
    kind: "strip", name: "Label", chart: plot(points, strip(recent.labels, colourOf)),
    read: (at) => (recent.labels[at] === null ? h("span.faint", {}, "none") : [swatch(colourOf(recent.labels[at])), h("b", {}, text(recent.labels[at]))]),
  }];
  const reasons = new Set(alarms[0]?.reasons.map((reason) => reason.feature));
  for (const { feature, kind, values } of recent.features) {
    const present = values.filter((value) => value !== null);
    const row = { name: text(feature), isReason: reasons.has(feature) };
    const reader = (show) => (at) => (values[at] === null ? h("span.faint", {}, "missing") : show(values[at]));
    if (kind === "number") {
      const usual = history.filter((number) => number.feature === feature).map((number) => number.usual);
      const [low, high] = [Math.min(...present, ...usual), Math.max(...present, ...usual)];
      const height = (value) => (high > low ? (value / 2 - low / 2) / (high / 2 - low / 2) : 0.5);
      rows.push({ ...row, kind: "number", scale: [...new Set([high, low])].map((value) => amount(value, high - low)),
        chart: plot(points, usual.map((value) => svg("path", { class: "rule usual", d: `M0,${100 - 100 * height(value)}H${points}` })),
          line(values, height, row.isReason ? "var(--accent)" : "var(--trace)")),
        read: reader((value) => h("b", {}, amount(value, high - low))) });
    } else {
      const names = [...new Set(present)].sort();
      const shade = (name) => `color-mix(in oklab, var(--accent) ${12 + (63 * names.indexOf(name)) / Math.max(1, names.length - 1)}%, var(--card))`;
      rows.push({ ...row, kind: "strip", chart: plot(points, strip(values, shade)),
        read: reader((value) => [swatch(shade(value)), h("b", {}, text(value))]) });
    }
  }
  return rows;
}

function bands(times, alarms) {
  return alarms.map((alarm) => {
    const [since, until] = [Date.parse(alarm.since), alarm.state === "open" ? Infinity : Date.parse(alarm.until)];
    const [first, last] = [times.findIndex((time) => time >= since), times.findLastIndex((time) => time <= until)];
    const style = { left: `${(100 * first) / times.length}%`, width: `${(100 * Math.max(1, last + 1 - first)) / times.length}%` };
    return first >= 0 && last >= 0 && h("i.band", { style, "data-state": alarm.state });
  });
}

export class Timeline {
  element = h("div.card.flush");

  /** It holds still while someone reads it, unless they have asked for another span. */
  show(recent, alarms, status, history, span) {
    if (span === this.span && isInUse(".timeline")) return;
    this.span = span;
    redraw(this.element, [recent, alarms, status, history], () => (recent.times_ms.length ? this.draw(recent, alarms, status, history)
      : state("note", "No recent records", ["Charts show the records that still wait for a label. ", code("COLLSTREAM_WAIT_SECONDS"), " sets how long they do."])));
  }

  draw(recent, alarms, status, history) {
    const times = recent.times_ms;
    const [last, spanMs] = [times.length - 1, times.at(-1) - times[0]];
    const rows = rowsOf(recent, alarms, status, history).map((row) => ({ ...row, value: h("div.value") }));
    const [cursor, clock, marked] = [h("i.cursor"), h("b"), bands(times, alarms).filter(Boolean)];
    const overlay = h("div.overlay", {}, marked, cursor);
    let place = last;
    const point = (at) => {
      place = Math.min(Math.max(at, 0), last);
      cursor.style.left = `${(100 * (place + 0.5)) / times.length}%`;
      put(clock, moment(times[place]));
      for (const row of rows) put(row.value, row.read(place));
      chart.ariaValueNow = place;
      chart.ariaValueText = [clock.textContent, ...rows.map((row) => `${row.name.textContent ?? row.name} ${row.value.textContent}`)].join(", ");
    };
    const follow = (event) => {
      const { left, width } = overlay.getBoundingClientRect();
      point(Math.floor(((event.clientX - left) / width) * times.length));
    };
    const onkeydown = (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1, PageDown: -10, PageUp: 10, Home: -Infinity, End: Infinity }[event.key];
      if (!step || event.altKey || event.metaKey) return;
      event.preventDefault();
      point(place + step);
    };
    const ticks = [...new Set(TICKS.map((share) => Math.round(share * last)))];
    const chart = h("div.timeline", {
      tabindex: 0, role: "slider", "aria-label": "Recent records", "aria-valuemin": 0, "aria-valuemax": last, "data-focus": "timeline",
      onkeydown, onpointermove: follow, onpointerdown: follow, onpointerleave: (event) => event.pointerType === "mouse" && point(last),
    },
    overlay,
    h("div.row.axis", {}, h("div.name", {}, clock), h("div.plot", {}, ticks.map((at) => h("span", { style: { "--at": `${(100 * (at + 0.5)) / times.length}%` } }, moment(times[at], spanMs))))),
    rows.map((row) => h(`div.row.${row.kind}`, {},
      h("div.name", {}, h("span", {}, row.name, row.isReason && h("small", {}, "reason")), row.value),
      h("div.plot", {}, row.chart), h("div.scale", {}, row.scale?.map((value) => h("span", {}, value))))));
    point(last);
    const sampled = recent.records > times.length ? `${count(times.length)} of the last ${count(recent.records)} records` : `The last ${plural(times.length, "record")}`;
    return [chart, h("p.foot.spread", {}, `${sampled}, spaced evenly.${history.length ? " A dashed line is what is usual for this device." : ""}`, marked.length > 0 && h("span.legend", {}, h("i.swatch.band-key"), "Alarm"))];
  }
}
