// The records that are worth labelling. The list holds still until someone asks for another.

import { deviceLink } from "./alarms.js";
import { poll, request } from "./api.js";
import { announce, code, h, once, put, redraw, text } from "./dom.js";
import { age, amount, percent } from "./format.js";
import { broken, failure, loading, state } from "./states.js";

const MAX_BUTTONS = 4;
const LONG_CHARACTERS = 40;

function feature({ feature: name, value }) {
  const shown = typeof value !== "number" ? value : Number.isInteger(value) && Math.abs(value) < 1e13 ? String(value) : amount(value);
  return h(shown.length > LONG_CHARACTERS ? "div.long" : "div", {}, h("dt", {}, text(name)), h("dd", {}, text(shown)));
}

/** The fleet's classes keep their places from row to row. Of many, the record's likeliest are offered. */
function choices(classes, probabilities) {
  return classes.length <= MAX_BUTTONS ? classes : Object.keys(probabilities).sort((a, b) => probabilities[b] - probabilities[a]);
}

function row({ address, time, probabilities, features }, classes) {
  const [actions, problem] = [h("div.actions"), h("div.outcome.error", { role: "alert" })];
  const element = h("li.alarm.queued", {},
    h("div.what", {}, h("a.device", { href: deviceLink(address.device) }, text(address.device)), h("span.when", {}, time && age(time))),
    h("dl.readings", {}, features.map(feature)), actions, problem);

  async function send(label) {
    if (element.ariaBusy === "true") return;
    element.ariaBusy = true;
    try {
      await request("v1/labels", { method: "POST", body: { ...address, ...(label === null ? { withdraw: true } : { label }) } });
      const hadFocus = element.contains(document.activeElement);
      draw(label);
      announce(`${address.device}: ${label ?? "label withdrawn"}`);
      if (hadFocus) actions.querySelector("button, input").focus({ preventScroll: true });
    } catch (error) {
      put(problem, failure(error));
    }
    element.ariaBusy = false;
  }

  function draw(label) {
    const other = h("input", { list: "classes", maxlength: 256, required: true, pattern: ".*\\S.*", enterkeyhint: "send",
      placeholder: classes.length ? "Other…" : "Type a label", "aria-label": `Type a label for ${address.device}` });
    const onsubmit = (event) => {
      event.preventDefault();
      send(other.value.trim());
    };
    put(problem);
    put(actions, label === null
      ? [choices(classes, probabilities).map((name) => h("button", { onclick: once(() => send(name)) }, text(name),
        probabilities[name] > 0 && h("small", {}, percent(probabilities[name])))), h("form", { onsubmit }, other)]
      : [h("span.verdict.confirmed", {}, "Labelled ", text(label)), h("button", { onclick: once(() => send(null)) }, "Undo")]);
  }

  draw(null);
  return element;
}

export function queuePage({ signal }) {
  const card = h("div.card.flush", {}, loading("records"));
  const heading = h("h1", { tabindex: -1 }, "Worth labelling");
  const more = h("button", { hidden: true }, "Show others");
  let wanted = true;
  const refresh = poll(signal, 5, async () => {
    if (!wanted) return;
    try {
      const { records, classes } = await request("v1/queue", { signal });
      records.sort((a, b) => a.address.device.localeCompare(b.address.device) || Date.parse(a.time) - Date.parse(b.time));
      wanted = more.hidden = !records.length;
      redraw(card, records, () => (records.length
        ? [h("ul", {}, records.map((record) => row(record, classes))), h("datalist", { id: "classes" }, classes.map((value) => h("option", { value })))]
        : state("note", "Nothing to label", ["The newest records will show here, if they have no label and can be told apart by an ",
          code("id"), " or by their time."])));
    } catch (error) {
      if (!signal.aborted) redraw(card, error.message, () => broken(error));
    }
  });
  more.addEventListener("click", () => {
    wanted = true;
    heading.focus();
    scrollTo(0, 0);
    refresh();
  });
  document.title = "Worth labelling · collstream";
  return [
    h("div.title", {}, heading, h("p.faint", {}, "Recent records, mostly those that the models are unsure of. Say what each really was, and skip any that you do not know.")),
    card, h("div.pager", {}, more),
  ];
}
