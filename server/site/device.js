// One device: its figures, its alarms, its recent records, and its region table.

import { AlarmList, refreshLists } from "./alarms.js";
import { poll, request } from "./api.js";
import { Timeline } from "./charts.js";
import { accuracy } from "./devices.js";
import { h, redraw, text } from "./dom.js";
import { age, count, plural } from "./format.js";
import { regionTable } from "./regions.js";
import { broken, loading, state } from "./states.js";

const SPANS = [200, 2000, 100_000];
const SCORED_LABELS = 63;

function figures(device) {
  const figure = (name, value, note) => h("div", {}, h("dt", {}, name), h("dd", {}, value), h("dd.note", {}, note));
  const window = Object.entries(device.window).sort((a, b) => b[1] - a[1]).slice(0, 3);
  return h("dl.figures.card", {},
    figure("Records", count(device.records), ["latest ", age(device.last_record)]),
    figure("Labels", count(device.labels), window.length
      ? ["recent: ", window.map(([name, number], at) => [at > 0 && ", ", `${number} `, text(name)])] : "none learned yet"),
    figure("Accuracy", accuracy(device), device.labels ? `on its last ${plural(Math.min(device.labels, SCORED_LABELS), "label")}` : "needs a label"),
    figure("Drift", device.drift ? h("span.error", {}, "Flagged") : "None", device.drift ? "it has lately changed" : "no change is flagged"));
}

export function devicePage({ parameters, deployment, signal }) {
  const id = parameters.get("id") ?? "";
  const shared = { deployment, refresh: () => refresh() };
  const open = new AlarmList({ ...shared, title: "Open alarm", query: { state: "open", device: id } });
  const closed = new AlarmList({ ...shared, title: "Past alarms", query: { state: "closed", device: id, limit: 5 } });
  const [summary, regions, picker] = [h("div", {}, h("div.card.flush", {}, loading("the device"))), h("div.card.flush"), h("div.picker", { role: "group", "aria-label": "Records to show" })];
  const timeline = new Timeline();
  const section = (title, note, ...parts) => h("section", { hidden: true },
    h("div.heading", {}, h("div", {}, h("h2", {}, title), h("p.faint", {}, note)), parts.slice(1)), parts[0]);
  const sections = [
    section("Recent records", "Point at one, or use the arrow keys, to read its values.", timeline.element, picker),
    section("Models by region", "How well each model has done on this device's labelled records, out of 100.", regions),
  ];
  let [last, loaded, device, allRegions] = [SPANS[0], false, null, false];

  const drawRegions = () => redraw(regions, [device.models, device.regions, allRegions], () => regionTable(device, allRegions, () => {
    allRegions = !allRegions;
    drawRegions();
  }));
  const drawPicker = () => redraw(picker, last, () => SPANS.map((span) => h("button", {
    "aria-pressed": String(span === last), "data-focus": span,
    onclick: () => {
      last = span;
      drawPicker();
      refresh();
    },
  }, span === SPANS[0] && "Last ", count(span))));

  const refresh = poll(signal, 5, async () => {
    try {
      const alarms = (await refreshLists(open, closed, signal)).flatMap((page) => page.alarms);
      const feature = [...new Set(alarms.slice(0, 2).flatMap((alarm) => alarm.reasons.map((reason) => reason.feature)))];
      const [found, recent] = await Promise.all([
        request("v1/devices/", { query: { device: id }, signal }),
        request("v1/recent", { query: { device: id, last, feature }, signal }),
      ]);
      [device, loaded] = [found, true];
      redraw(summary, { ...device, models: 0, regions: 0, history: 0 }, () => figures(device));
      timeline.show(recent, alarms, deployment.status, device.history, last);
      drawRegions();
    } catch (error) {
      if (signal.aborted) return;
      const missing = error.status === 404 || error.status === 400;
      if (loaded && !missing) return;
      loaded = false;
      redraw(summary, error.message, () => h("div.card.flush", {}, !missing ? broken(error)
        : state("note", "There is no such device", ["It has sent no record, or has been forgotten. ", h("a", { href: "#/devices" }, "See the devices"), "."])));
    }
    for (const each of sections) each.hidden = !loaded;
  });

  document.title = `${id} · collstream`;
  drawPicker();
  open.total.hidden = true;
  return [h("div.title", {}, h("h1", { tabindex: -1 }, text(id))), summary, open.element, sections[0], closed.element, sections[1]];
}
