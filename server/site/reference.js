// The API's reference, drawn from its OpenAPI description.

import { request } from "./api.js";
import { code, h, put } from "./dom.js";
import { broken, loading } from "./states.js";

/** Text between backticks is code. */
const prose = (words = "") => words.split("`").map((part, at) => (at % 2 ? code(part) : part));

function fields(title, rows) {
  return rows.length > 0 && [h("h3", {}, title), h("dl.fields", {}, rows.map(([name, type, about]) => [
    h("dt", {}, code(name), type && h("small", {}, type)), h("dd", {}, prose(about))]))];
}

function operation(spec, path, method, { summary, description, parameters, requestBody, responses }) {
  const resolve = (schema) => (schema.oneOf ? resolve(schema.oneOf[0]) : schema.$ref ? spec.components.schemas[schema.$ref.split("/").at(-1)] : schema);
  const schemaOf = (part) => resolve(part.content["application/json"].schema);
  const typeOf = (schema) => (schema.enum ?? [schema.type ?? []].flat()).map(String).join(" | ");
  const properties = (schema) => Object.entries(schema.properties).map(([name, field]) => [name, typeOf(resolve(field)), field.description]);
  const body = requestBody && schemaOf(requestBody);
  const required = parameters.filter((each) => each.required && each.in === "query").map((each) => `?${each.name}=P-204`).join("");
  const url = new URL(path.slice(1).replace("{device}", "P-204").replace("{alarm}", "ALARM") + required, location.href);
  const curl = [
    `curl ${["get", "post"].includes(method) ? "" : `-X ${method.toUpperCase()} `}${required ? `'${url}'` : url}`,
    spec.security.length && '-H "Authorization: Bearer $COLLSTREAM_SERVE_TOKEN"',
    body && `-d '${JSON.stringify(body.examples[0])}'`,
  ];
  return h("details.operation", { open: path === "/v1/records" },
    h("summary", {}, h(`span.method.${method}`, {}, method.toUpperCase()), code(path), h("span.faint", {}, summary)),
    h("div", {},
      h("p", {}, prose(description)),
      h("pre.scroll", { tabindex: 0 }, curl.filter(Boolean).join(" \\\n  ")),
      fields("Parameters", parameters.map((each) => [each.name, typeOf(each.schema), each.description])),
      body && fields("Body", properties(body)),
      fields("Response", properties(schemaOf(responses[200]))),
      fields("Errors", Object.entries(responses).slice(1).map(([status, each]) => [status, "", each.description]))));
}

export function referencePage({ signal }) {
  const card = h("div.card.flush", {}, loading("the API"));
  const load = () => request("openapi.json", { signal }).then(
    (spec) => put(card, Object.entries(spec.paths).map(([path, methods]) => Object.entries(methods).map((pair) => operation(spec, path, ...pair)))),
    (error) => signal.aborted || (put(card, broken(error)), setTimeout(load, 5000)));
  document.title = "API · collstream";
  load();
  return [
    h("div.title", {}, h("h1", { tabindex: -1 }, "API"),
      h("p.faint", {}, "For programs that have no Kafka client. Its OpenAPI description is at ", code("/openapi.json"), ".")),
    card,
  ];
}
