// Numbers and times, in the reader's locale and time zone.

import { h } from "./dom.js";

const UNITS = [["year", 31_557_600], ["month", 2_629_800], ["day", 86_400], ["hour", 3600], ["minute", 60], ["second", 1]];
const DAY_MS = 86_400_000;

export const count = (number) => number.toLocaleString();
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sentence = (words) => `${words[0].toUpperCase()}${words.slice(1)}.`;

export function percent(share) {
  if (share > 0.995) return ">99%";
  return share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`;
}

/** With enough digits to tell apart values that differ by a small part of `range`. */
export function amount(value, range = 0) {
  const size = Math.abs(value);
  const digits = Math.min(Math.max(range && size ? Math.ceil(Math.log10(size / range)) + 2 : 0, 4), 15);
  const notation = size >= 1e13 || (size && size < 1e-4) ? "scientific" : "standard";
  return value.toLocaleString(undefined, { maximumSignificantDigits: digits, notation });
}

export function duration(seconds) {
  const [unit, size] = UNITS.find(([, size]) => seconds >= (size > 3600 ? 2 : 1) * size) ?? UNITS.at(-1);
  return plural(Math.max(1, Math.floor(seconds / size)), unit);
}

export function ago(time) {
  const seconds = (Date.now() - new Date(time)) / 1000;
  if (Math.abs(seconds) < 60) return "just now";
  return seconds > 0 ? `${duration(seconds)} ago` : `in ${duration(-seconds)}`;
}

/** With no more of the date than it needs, and as exact as a span of this length calls for. */
export function moment(time, spanMs = 0) {
  const [date, now] = [new Date(time), new Date()];
  const options = spanMs > 10 * DAY_MS ? {} : { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  if (spanMs < 600_000) options.second = "2-digit";
  if (!options.hour || date.toDateString() !== now.toDateString()) Object.assign(options, { month: "short", day: "numeric" });
  if (Math.abs(date - now) > 180 * DAY_MS) options.year = "numeric";
  return date.toLocaleString(undefined, options);
}

export function stretch(from, to) {
  const spanMs = new Date(to) - new Date(from);
  const [first, last] = [moment(from, spanMs), moment(to, spanMs)];
  return first === last ? `at ${first}` : `from ${first} to ${last}`;
}

/** An element that `refreshAges` keeps up to date. */
export function age(time) {
  const title = new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });
  return h("time", { datetime: time, title }, ago(time));
}

export function refreshAges() {
  for (const element of document.querySelectorAll("time")) element.textContent = ago(element.dateTime);
}
