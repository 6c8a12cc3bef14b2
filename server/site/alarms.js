// The list of alarms, and the row in which one is confirmed or dismissed.

import { poll, request } from "./api.js";
import { announce, code, h, isInUse, once, put, redraw, text } from "./dom.js";
import { age, count, duration, percent, plural, stretch } from "./format.js";
import { broken, failure, loading, state } from "./states.js";

const CAUSES = {
  recovered: "Back to normal",
  dismissed: "Labelled as fine",
  forgotten: "Device forgotten",
  rule: "Settings changed",
};
// An alarm that has just been judged keeps its place for this long, so that Undo is where the hand is.
const PIN_MS = 120_000;

/** An alarm that is opened again has its first id, then ~ and a count. */
const incidentOf = (alarm) => alarm.alarm.split("~")[0];
export const deviceLink = (device) => `#/device?${new URLSearchParams({ id: device })}`;

class Row {
  element = h("li.alarm");
  judgedAt = -Infinity;

  constructor(deployment, withDevice) {
    Object.assign(this, { deployment, withDevice });
  }

  get pinned() {
    return this.busy || performance.now() < this.judgedAt + PIN_MS;
  }

  /** `askedAt` is when the alarm was asked for. A verdict given since then is newer than its own. */
  show(alarm, askedAt) {
    if (askedAt > this.judgedAt && !this.busy) this.verdict = alarm.verdict;
    this.alarm = alarm;
    this.draw();
  }

  async judge(verdict) {
    if (this.busy) return;
    [this.busy, this.error] = [true, null];
    this.draw();
    try {
      const path = `v1/alarms/${encodeURIComponent(this.alarm.alarm)}/verdict`;
      const answer = await request(path, verdict ? { method: "PUT", body: { verdict } } : { method: "DELETE" });
      [this.verdict, this.judgedAt] = [verdict && answer, performance.now()];
      announce(`${this.alarm.device}: ${verdict ?? "label withdrawn"}`);
    } catch (error) {
      this.error = error;
    }
    const hadFocus = this.element.contains(document.activeElement);
    this.busy = false;
    this.draw();
    if (hadFocus && !this.error) this.element.querySelector("button").focus({ preventScroll: true });
  }

  draw() {
    const { alarm, verdict, busy, error } = this;
    this.element.dataset.state = verdict?.verdict === "dismissed" ? "closed" : alarm.state;
    this.element.ariaBusy = Boolean(busy);
    redraw(this.element, [alarm, verdict, error?.message], () => [
      h("div.what", {},
        this.withDevice && h("a.device", { href: deviceLink(alarm.device), "data-focus": "device" }, text(alarm.device)),
        h("span.tag", {}, text(alarm.class), alarm.state === "open" && h("b", {}, percent(alarm.probability))),
        h("span.when", {}, "Opened ", age(alarm.opened ?? alarm.time)),
        alarm.state === "closed" && h("span.when", {}, CAUSES[alarm.cause] ?? "Closed", " after ",
          duration((new Date(alarm.time) - new Date(alarm.opened)) / 1000))),
      h("ul.reasons", {}, alarm.reasons.length ? alarm.reasons.map(reason) : h("li.faint", {}, "No reason was found, or a storm of alarms left no time to look.")),
      h("div.actions", {}, verdict ? this.outcome() : [this.button("Confirm", "confirmed"), this.button("Dismiss", "dismissed")]),
      verdict && h("p.outcome", {}, this.consequence()),
      error && h("p.outcome.error", { role: "alert" }, failure(error)),
    ]);
  }

  button(name, verdict) {
    const title = { confirmed: `It was real: label this stretch ${this.alarm.class}`, dismissed: "False alarm: label this stretch as usual" };
    return h("button", { onclick: once(() => this.judge(verdict)), "data-focus": name, title: title[verdict] ?? "Withdraw the label",
      "aria-label": `${name}: ${this.alarm.class} on ${this.alarm.device}` }, name);
  }

  outcome() {
    const { verdict } = this.verdict;
    return [h(`span.verdict.${verdict}`, {}, verdict === "confirmed" ? "Confirmed" : "Dismissed"), this.button("Undo", null)];
  }

  consequence() {
    const { label, from, to, teaches } = this.verdict;
    const status = this.deployment.status;
    const learning = !teaches ? " Its records no longer wait for labels, so nothing is learned."
      : status?.assume_label && ` It is learned when the records' wait of ${duration(status.wait_seconds)} ends.`;
    return ["Labelled ", h("b", {}, text(label)), ` ${stretch(from, to)}.`, learning];
  }
}

function reason({ feature, text: words }) {
  const led = words.startsWith(feature);
  return h("li", {}, led && h("b", {}, text(feature)), text(led ? words.slice(feature.length) : words));
}

/** One state's alarms, a page at a time. While the pointer or the focus is among them, no row moves. */
export class AlarmList {
  rows = new Map();
  cursors = [null];
  body = h("div", {}, loading("alarms"));
  list = h("ul.alarms");
  total = h("span.count");
  news = h("button.news", { hidden: true, onclick: () => this.arrange() });
  pager = h("div.pager");

  /** `empty` gives what stands for no alarms. Without it, the list is then hidden. */
  constructor({ title, query, deployment, refresh, empty }) {
    Object.assign(this, { query, deployment, refresh, empty });
    this.heading = h("h2", { tabindex: -1 }, title, this.total);
    this.element = h("section", { hidden: !empty, "data-list": query.state },
      h("div.heading", {}, this.heading, this.news), h("div.card.flush", {}, this.body), this.pager);
  }

  async fetch(signal) {
    const [askedAt, after] = [performance.now(), this.cursors.at(-1)];
    return { askedAt, after, ...(await request("v1/alarms", { query: { ...this.query, after }, signal })) };
  }

  /** `other` is the other state's list and page, to which one of these rows may have moved. */
  show(page, other, otherPage) {
    if (page.after !== this.cursors.at(-1)) return;
    if (!page.alarms.length && this.cursors.length > 1) return this.turn(this.cursors.slice(0, -1));
    const elsewhere = (alarm) => other.rows.get(incidentOf(alarm))?.pinned;
    this.page = { ...page, alarms: page.alarms.filter((alarm) => !elsewhere(alarm)) };
    for (const alarm of [...otherPage.alarms, ...page.alarms]) this.rows.get(incidentOf(alarm))?.show(alarm, page.askedAt);
    put(this.total, count(page.total));
    const fresh = this.page.alarms.filter((alarm) => !this.rows.has(incidentOf(alarm))).length;
    if (!this.rows.size || !isInUse(".alarms")) return this.arrange();
    put(this.news, `Show ${count(fresh)} new`).hidden = !fresh;
  }

  arrange() {
    const { alarms, askedAt, next } = this.page;
    const order = alarms.map(incidentOf);
    for (const [place, [incident, row]] of [...this.rows].entries()) {
      if (row.pinned && !order.includes(incident)) order.splice(place, 0, incident);
    }
    this.rows = new Map(order.map((incident) => [incident, this.rows.get(incident) ?? new Row(this.deployment, !this.query.device)]));
    for (const alarm of alarms) this.rows.get(incidentOf(alarm)).show(alarm, askedAt);
    const elements = [...this.rows.values()].map((row) => row.element);
    if (elements.length !== this.list.children.length || elements.some((each, at) => each !== this.list.children[at])) put(this.list, elements);
    if (document.activeElement === this.news) this.heading.focus();
    this.news.hidden = true;
    this.element.hidden = !(elements.length || this.empty);
    const nothing = !elements.length && this.empty?.();
    redraw(this.body, nothing ? nothing.textContent : 0, () => nothing || this.list);
    const turner = (name, cursors) => h("button", { disabled: !cursors, onclick: () => this.turn(cursors), "data-focus": name }, name);
    redraw(this.pager, [this.cursors, next], () => (next || this.cursors.length > 1) && [
      turner("Newer", this.cursors.length > 1 && this.cursors.slice(0, -1)),
      h("span.faint", {}, `Page ${this.cursors.length}`),
      turner("Older", next && [...this.cursors, next]),
    ]);
  }

  turn(cursors) {
    this.cursors = cursors;
    this.rows = new Map();
    this.heading.focus();
    this.refresh();
  }

  fail(error) {
    if (!this.rows.size) redraw(this.body, error.message, () => broken(error));
  }
}

/** Refreshes a list of open alarms and one of closed ones, and returns both their pages' alarms. */
export async function refreshLists(open, closed, signal) {
  const [openPage, closedPage] = await Promise.all([open.fetch(signal), closed.fetch(signal)]);
  open.show(openPage, closed, closedPage);
  closed.show(closedPage, open, openPage);
  return [openPage, closedPage];
}

function noAlarms(status) {
  if (!status) return state("note", "No open alarms", "None was open at the workers' last checkpoint.");
  if (!status.raises_alarms) {
    return state("note", "Alarms are off",
      ["Name the classes that should raise them, as in ", code("COLLSTREAM_ALARM_ON=fault"), ", and restart the workers."],
      status.classes.length > 0 && h("small", {}, "Classes seen so far: ", status.classes.slice(0, 8).map((name, at) => [at > 0 && ", ", text(name)])));
  }
  if (status.waiting_for_labels) {
    return state("note", "Still learning", ["Alarms begin once there are a few labels of a fault, and of normal running. ",
      h("a", { href: "#/api" }, "Send records and labels"), " to get there."],
    status.assume_label && h("small", {}, `Each label is learned when its record's wait of ${duration(status.wait_seconds)} ends.`));
  }
  return state("calm", "No open alarms", "A new one will appear here by itself.");
}

export function alarmsPage({ deployment, signal }) {
  const shared = { deployment, refresh: () => refresh() };
  const open = new AlarmList({ ...shared, title: "Open", query: { state: "open", limit: 25 }, empty: () => noAlarms(deployment.status) });
  const closed = new AlarmList({ ...shared, title: "Closed", query: { state: "closed", limit: 10 } });
  document.title = "Alarms · collstream";
  const refresh = poll(signal, 2, async () => {
    try {
      const [{ total }] = await refreshLists(open, closed, signal);
      document.title = `${total ? plural(total, "open alarm") : "Alarms"} · collstream`;
    } catch (error) {
      open.fail(error);
    }
  });
  deployment.addEventListener("change", () => open.rows.size || refresh(), { signal });
  return [
    h("div.title", {}, h("h1", { tabindex: -1 }, "Alarms"),
      h("p.faint", {}, "Confirm what was real and dismiss what was not. Each answer is a label that the models learn from.")),
    open.element, closed.element,
  ];
}
