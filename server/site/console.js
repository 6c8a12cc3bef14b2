// The frame around the pages: routing, the search box, the deployment's health, and signing in.

import { alarmsPage } from "./alarms.js";
import { poll, request, token } from "./api.js";
import { devicePage } from "./device.js";
import { devicesPage } from "./devices.js";
import { code, h, put, redraw, text } from "./dom.js";
import { plural, refreshAges } from "./format.js";
import { queuePage } from "./queue.js";
import { referencePage } from "./reference.js";
import { diagnose } from "./states.js";

const [main, banner, health] = ["main", "#banner", "#health"].map((selector) => document.querySelector(selector));
const [searchBox, signOut] = ["#search input", "#sign-out"].map((selector) => document.querySelector(selector));
const PAGES = {
  "/": ["alarms", alarmsPage],
  "/devices": ["devices", devicesPage],
  "/device": ["devices", devicePage],
  "/queue": ["queue", queuePage],
  "/api": ["api", referencePage],
};

/** Its `status` is the workers' last, or null while they are silent. It fires "change" with each look. */
const deployment = Object.assign(new EventTarget(), { status: null });
let session = new AbortController();
let visit = new AbortController();

function route() {
  if (location.hash.startsWith("#token=")) {
    const given = new URLSearchParams(location.hash.slice(1)).get("token");
    history.replaceState(null, "", "#/");
    return start(given);
  }
  if (session.signal.aborted) return;
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  const [name, page] = PAGES[path] ?? PAGES["/"];
  const parameters = new URLSearchParams(query);
  visit.abort();
  visit = new AbortController();
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.dataset.page === name ? "page" : null;
  searchBox.value = parameters.get("q") ?? "";
  put(main, page({ parameters, deployment, signal: visit.signal }));
  scrollTo(0, 0);
}

async function checkHealth(signal) {
  let [name, level, words] = [null, "well", null];
  try {
    const status = (deployment.status = await request("v1/status", { signal }));
    const silent = status.partitions - status.answering;
    name = status.name;
    if (silent) {
      level = "unwell";
      words = [h("b", {}, `No answer from ${silent} of ${plural(status.partitions, "partition")}.`),
        " A worker is restarting or behind, so some devices' alarms may be late."];
    }
  } catch (error) {
    const [title, advice] = diagnose(error);
    [deployment.status, name, level] = [null, error.body.name, "down"];
    words = [h("b", {}, `${title}, so this page may be out of date.`), " ", advice];
  }
  if (signal.aborted) return;
  health.dataset.level = level;
  health.title = { well: "Every worker answers", unwell: "Some workers do not answer", down: "Not connected" }[level];
  put(health, h("span", {}, text(name ?? "offline")), h("span.unseen", {}, `: ${health.title}`));
  redraw(banner, words && h("p", {}, words).textContent, () => words && h("p", {}, words));
  deployment.dispatchEvent(new Event("change"));
}

function start(given = token.get()) {
  token.set(/^[!-~]+$/.test(given ?? "") ? given : null);
  session.abort();
  const { signal } = (session = new AbortController());
  document.body.classList.remove("locked");
  signOut.hidden = !token.get();
  poll(signal, 5, () => checkHealth(signal));
  route();
}

function lock() {
  if (session.signal.aborted) return;
  const refused = Boolean(token.get());
  const field = h("input", { id: "token", type: "password", required: true, autocomplete: "current-password",
    pattern: "\\s*[!-~]+\\s*", title: "Letters, digits and punctuation, with no spaces" });
  const onsubmit = (event) => {
    event.preventDefault();
    start(field.value.trim());
  };
  token.set(null);
  session.abort();
  visit.abort();
  document.body.classList.add("locked");
  document.title = "Sign in · collstream";
  put(main, h("form.card.sign-in", { onsubmit },
    h("h1", {}, "Sign in"),
    h("p.faint", {}, "Enter this server's ", code("COLLSTREAM_SERVE_TOKEN"), ". Under Compose, ",
      code("docker compose logs serve"), " shows a link that signs you in."),
    h("label", { for: "token" }, "Token"), field,
    refused && h("p.error", { role: "alert" }, "The server did not accept that token."),
    h("button.primary", {}, "Sign in")));
  field.focus();
}

searchBox.addEventListener("input", () => {
  const step = location.hash.startsWith("#/devices") ? "replaceState" : "pushState";
  history[step](null, "", `#/devices?${new URLSearchParams({ q: searchBox.value })}`);
  route();
});
searchBox.addEventListener("keydown", (event) => {
  if (event.key !== "ArrowDown") return;
  event.preventDefault();
  main.querySelector("tbody a")?.focus();
});
searchBox.form.addEventListener("submit", (event) => {
  event.preventDefault();
  dispatchEvent(new Event("opendevice"));
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input")) return;
  event.preventDefault();
  searchBox.select();
  searchBox.focus();
});
addEventListener("hashchange", () => {
  route();
  main.querySelector("h1")?.focus({ preventScroll: true });
});
addEventListener("unauthorized", lock);
signOut.addEventListener("click", () => {
  token.set(null);
  location.reload();
});
setInterval(refreshAges, 10_000);
start();
