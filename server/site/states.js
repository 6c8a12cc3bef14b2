// What a part of a page shows while it is loading, empty or broken.

import { ApiError } from "./api.js";
import { code, h, svg } from "./dom.js";
import { sentence } from "./format.js";

const ICONS = {
  calm: "m8 12.5 2.8 2.8L16 9.5",
  note: "M12 11v5.5M12 7.6v.1",
  broken: "M12 7.5V13M12 16.4v.1",
};

export function state(kind, title, ...words) {
  const icon = svg("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" },
    svg("circle", { cx: 12, cy: 12, r: 9.5 }), svg("path", { d: ICONS[kind] }));
  return h(`div.state.${kind}`, {}, icon, h("h3", {}, title), words.map((each) => each && h("p", {}, each)));
}

export function loading(what) {
  return h("div.loading", { role: "status" }, h("p", {}, `Loading ${what}…`), h("i"), h("i"), h("i"));
}

/** A title for a failed request, and what to do about it. */
export function diagnose(error) {
  if (!(error instanceof ApiError)) throw error;
  return {
    0: ["The server does not answer", ["Check that ", code("collstream serve"), " is running."]],
    429: ["The server is busy", "Wait a moment."],
    503: ["Kafka is not ready", ["Check that it is running, with ", code("collstream doctor"), "."]],
    504: ["No worker answers", ["Start one with ", code("collstream worker"), ", or let it finish its backlog."]],
  }[error.status] ?? ["That did not work", "Reload the page."];
}

/** One line, for a button that did not work. */
export function failure(error) {
  const [title, advice] = diagnose(error);
  return error.status >= 400 && error.status < 500 ? sentence(error.message) : [title, ". ", advice, " Then try again."];
}

export function broken(error) {
  const [title, advice] = diagnose(error);
  return state("broken", title, [advice, " This page keeps trying."], error.status > 0 && h("small", {}, sentence(error.message)));
}
