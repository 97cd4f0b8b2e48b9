// The pieces that several pages are made of.

import { h } from "./dom.js";
import { number, percent, sentence } from "./format.js";

const TONES = {
  good: ["Ready", "Succeeded"],
  active: ["Running"],
  warning: ["Waiting", "Placing", "Stopping", "Cordoned", "Draining", "Leaving", "Unknown"],
  bad: ["Failed", "Unreachable", "AgentDown", "Abandoned"],
};

export function badge(state) {
  const tone = Object.keys(TONES).find((each) => TONES[each].includes(state));
  return h("span.badge", { class: tone }, state);
}

// The commands in a sentence stand between backticks.
export function prose(text) {
  return text.split("`").map((part, position) => (position % 2 ? h("code", {}, part) : part));
}

export function empty(title, advice, detail = "") {
  return h("section.empty", {}, h("h2", {}, title), h("p", {}, prose(advice)), detail && h("p.detail", {}, detail));
}

export function note(text) {
  return h("p.note", {}, prose(sentence(text)));
}

export function stat(label, value, { of, href } = {}) {
  const figure = h("strong", {}, value, of && h("small", {}, ` of ${of}`));
  return h(href ? "a.stat" : "div.stat", { key: label, href }, h("span", {}, label), figure);
}

// Use beyond the quota is drawn as borrowed.
export function meter({ flavor, isGpu, quota, used }) {
  const whole = Math.max(quota, used);
  const beyond = used > quota ? `${number(used - quota)} borrowed` : `${number(quota - used)} free`;
  const part = (name, size) => h("span", { class: name, style: { width: percent(size, whole) } });
  return h(
    "div.meter",
    {},
    h(
      "div.meter-text",
      {},
      h("span.flavor", {}, flavor),
      h("span", {}, h("b", {}, number(used)), ` of ${number(quota)} ${isGpu ? "GPUs" : "CPUs"}`),
      h("span.rest", { class: used > quota && "is-borrowed" }, beyond),
    ),
    h("div.bar", { "aria-hidden": "true" }, part("used", Math.min(used, quota)), part("borrowed", Math.max(0, used - quota))),
  );
}

// At phone width each row becomes a card, in which `data-label` names the cells.
export function table(label, columns, rows, keyOf) {
  const cells = (row) => columns.map(([name, cell, kind]) => h("td", { class: kind, "data-label": name }, cell(row)));
  return h(
    "table",
    { "aria-label": label },
    h("thead", {}, h("tr", {}, columns.map(([name, , kind]) => h("th", { scope: "col", class: kind }, name)))),
    h("tbody", {}, rows.map((row) => h("tr", { key: keyOf(row) }, cells(row)))),
  );
}

export function link(path, parameters) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
  return query ? `${path}?${query}` : path;
}
