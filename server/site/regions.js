// A device's region table, as a heat map of models by regions.

import { h, text } from "./dom.js";
import { count, percent } from "./format.js";
import { state } from "./states.js";

const FEW_REGIONS = 24;
const MAX_REGIONS = 500;
const RELATIONS = { number: "", category: "", word: "has " };

/** All the regions of as many features as fit, or the fullest if the first has too many. */
function choose(regions, most) {
  if (regions.length <= 1.5 * most) return regions;
  const features = [...Map.groupBy(regions, (region) => region.feature).values()];
  const fullest = (some, number) => some.toSorted((a, b) => b.records - a.records).slice(0, number);
  const kept = new Set();
  for (const some of features) if (kept.size < most) for (const region of fullest(some, most / 3)) kept.add(region);
  return regions.filter((region) => kept.has(region));
}

export function regionTable({ models, regions }, all, toggle) {
  if (!models.length) return state("note", "No model yet", "Neither this device nor the fleet has learned a label. Send one, and its models will show here.");
  const columns = [...models.keys()].sort((a, b) => models[b].weight - models[a].weight);
  const shown = choose(regions, all ? MAX_REGIONS : FEW_REGIONS);
  // A few regions of one or two records would otherwise stretch the scale, and leave the rest one colour.
  const scores = shown.flatMap((region) => region.scores).sort((a, b) => a - b);
  const high = scores.at(-1) ?? 1;
  const low = Math.min(scores[Math.floor(scores.length / 20)] ?? 0, high - 0.1);
  const cell = (score) => {
    if (score === null) return h("td.faint", {}, "–");
    const tilt = 2 * Math.min(Math.max((score - low) / (high - low), 0), 1) - 1;
    return h(`td.heat.${tilt < 0 ? "worse" : "better"}`, { style: { "--heat": Math.abs(tilt).toFixed(2) } }, Math.round(100 * score));
  };
  const heading = ({ name }) => {
    const [, family, own] = name.match(/^([^:]*):?(.*)$/s);
    return h("th", { scope: "col", title: name }, h("small", {}, family), text(own));
  };
  const weight = ({ weight }) => h("td", {}, h("span.weight", { style: { "--share": weight / models[columns[0]].weight } }, percent(weight)));
  const across = (draw) => columns.map((column) => draw(models[column], column));
  const groups = [...Map.groupBy(shown, (region) => region.feature)].map(([feature, some]) => h("tbody", {}, some.map((region, at) => h("tr", {},
    h("th", { scope: "row" }, h("div", {}, h(at ? "b.unseen" : "b", { title: feature }, text(feature)),
      h("span", { title: region.value }, RELATIONS[region.kind], text(region.value)))),
    h("td.faint", {}, region.records), across((_, column) => cell(region.scores[column]))))));
  return [
    h("div.scroll", { tabindex: 0, role: "region", "aria-label": "Models by region", "data-focus": "regions" }, h("table.regions", {},
      h("thead", {}, h("tr", {}, h("th", { scope: "col" }, "Region"), h("th", { scope: "col" }, "Labels"), across(heading))),
      h("tbody", {},
        h("tr", {}, h("th", { scope: "row" }, h("b", {}, "Share of the vote")), h("td"), across(weight)),
        h("tr", {}, h("th", { scope: "row" }, h("b", {}, "All regions")), h("td"), across((model) => cell(model.score)))),
      groups)),
    h("div.foot", {},
      regions.length ? h("span.legend", {}, `${Math.round(100 * low)} or less`, h("i.ramp"), Math.round(100 * high)) : "It has had no label of its own, so it borrows the fleet's models.",
      (all || shown.length < regions.length) && h("button.plain", { onclick: toggle, "data-focus": "more" },
        all ? "Show fewer" : regions.length > MAX_REGIONS ? `Show more of ${count(regions.length)} regions` : `Show all ${count(regions.length)} regions`)),
  ];
}
