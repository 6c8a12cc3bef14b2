// The devices whose ids start with what is in the search box.

import { deviceLink } from "./alarms.js";
import { poll, request } from "./api.js";
import { code, h, redraw, text } from "./dom.js";
import { age, count } from "./format.js";
import { broken, loading, state } from "./states.js";

const MAX_MATCHES = 20;
const TYPING_MS = 120;
// It outlives a keystroke, so that the last results stay until the next have come.
const results = h("div.card.flush");

export const accuracy = (device) => (device.recent_accuracy === null ? "–" : `${Math.round(100 * device.recent_accuracy)}%`);

function table({ devices, complete }) {
  const onkeydown = (event) => {
    const row = event.target.closest("tr");
    const next = { ArrowDown: row.nextElementSibling, ArrowUp: row.previousElementSibling }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    (next?.querySelector("a") ?? document.querySelector("#search input")).focus();
  };
  return [
    h("table.devices", {},
      h("thead", {}, h("tr", {}, h("th", {}, "Device"), h("th.wide", {}, "Records"), h("th.wide", {}, "Labels"),
        h("th", {}, "Accuracy"), h("th", {}, "Last record"))),
      h("tbody", { onkeydown }, devices.map((device) => h("tr", {},
        h("td", {}, h("a", { href: deviceLink(device.device), "data-focus": device.device }, text(device.device))),
        h("td.wide", {}, count(device.records)), h("td.wide", {}, count(device.labels)),
        h("td", {}, accuracy(device)), h("td", {}, age(device.last_record)))))),
    !complete && h("p.foot", {}, "Some workers did not answer, so devices may be missing."),
    devices.length >= MAX_MATCHES && h("p.foot", {}, `These are the first ${MAX_MATCHES}. Type more of an id to narrow them.`),
  ];
}

function nothing(start, complete) {
  if (!complete) return state("broken", "Some workers did not answer", "The others have no such device. This page keeps trying.");
  return start
    ? state("note", ["No id starts with “", text(start), "”"], "Check its spelling. A new device can take a few seconds to be listed.")
    : state("note", "No devices yet", ["A device appears with its first record. ", h("a", { href: "#/api" }, "Send one over HTTP"),
      ", or a whole file with ", code("collstream feed"), "."]);
}

export function devicesPage({ parameters, signal }) {
  const start = parameters.get("q") ?? "";
  let [found, wanted] = [null, false];
  const openFirst = () => {
    wanted = !found;
    if (found?.devices.length) location.hash = deviceLink(found.devices[0].device);
  };
  document.title = "Devices · collstream";
  if (!results.isConnected) redraw(results, null, () => loading("devices"));
  addEventListener("opendevice", openFirst, { signal });
  setTimeout(() => poll(signal, 10, async () => {
    try {
      found = await request("v1/devices", { query: { prefix: start }, signal });
      redraw(results, [start, found], () => (found.devices.length ? table(found) : nothing(start, found.complete)));
      if (wanted) openFirst();
    } catch (error) {
      if (!found && !signal.aborted) redraw(results, error.message, () => broken(error));
    }
  }), start ? TYPING_MS : 0);
  return [
    h("div.title", {}, h("h1", { tabindex: -1 }, "Devices"),
      h("p.faint", {}, start ? ["Whose ids start with “", text(start), "”."] : "Search by the start of an id.")),
    results,
  ];
}
