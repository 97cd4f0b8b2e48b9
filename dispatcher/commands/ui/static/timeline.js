// Draws a job's cycles: one lane for its waits, one for each worker that it ran on, and a table.

import { h } from "./dom.js";
import { length, moment, percent } from "./format.js";
import { table } from "./parts.js";

const QUEUE = "In the queue";
const MAX_LISTED = 50;

export function timeline({ cycles, row, now }) {
  const time = (text) => Date.parse(text ?? now);
  const stretches = cycles.flatMap((cycle) => {
    const waited = cycle.queued && { lane: QUEUE, from: cycle.queued, to: cycle.started ?? cycle.ended, tone: "waiting", cycle };
    const ran = cycle.started && { lane: cycle.worker || "the hub", from: cycle.started, to: cycle.ended, tone: toneOf(cycle), cycle };
    return [waited, ran].filter(Boolean);
  });
  const start = Math.min(time(row.created), ...stretches.map((each) => time(each.from)));
  const end = Math.max(start + 1000, ...stretches.map((each) => time(each.to)));
  const bar = ({ from, to, tone, cycle }) => {
    const style = { left: percent(time(from) - start, end - start), width: percent(Math.max(0, time(to) - time(from)), end - start) };
    return h("span", { key: cycle.number, class: tone, style, title: `Cycle ${cycle.number}: ${length((time(to) - time(from)) / 1000)}` }, tone !== "waiting" && cycle.number);
  };
  const lanes = [...Map.groupBy(stretches, (each) => each.lane)].map(([lane, own]) =>
    h("div.lane", { key: lane }, h("span.lane-name", {}, lane), h("div.track", {}, own.map(bar))),
  );
  const scale = h("div.lane", {}, h("span", {}), h("div.scale.subtle", {}, h("span", {}, moment(start)), h("span", {}, `+${length((end - start) / 1000)}`)));
  const seconds = (from, to) => length((time(to) - time(from)) / 1000);
  const columns = [
    ["Cycle", (cycle) => cycle.number],
    ["Worker", (cycle) => [cycle.worker || (cycle.started ? "the hub" : "–"), h("span.subtle.below", {}, cycle.flavors.join(", "))]],
    ["Waited", (cycle) => [cycle.queued ? seconds(cycle.queued, cycle.started ?? cycle.ended) : "?", h("span.subtle.below.why", { title: cycle.whyWaited }, cycle.whyWaited)], "wide"],
    ["Ran", (cycle) => [cycle.started ? seconds(cycle.started, cycle.ended) + (cycle.endUnknown ? " + ?" : "") : "–", h("span.subtle.below", {}, cycle.resources.join(", "))]],
    ["Outcome", outcome, "wide"],
  ];
  return [h("div.timeline", { "aria-hidden": "true" }, lanes, scale), table("Cycles", columns, cycles.slice(-MAX_LISTED), (cycle) => cycle.number)];
}

function toneOf({ reason, ended }) {
  return { Succeeded: "good", Failed: "bad" }[reason] ?? (ended ? "evicted" : "active");
}

function outcome({ reason, message, preempted, ended, endUnknown, started }) {
  if (endUnknown) return "Not recorded";
  if (!reason) return ended ? "Ended" : started ? "Running" : "Waiting";
  return [preempted ? "Preempted" : reason, h("span.subtle.below", {}, message)];
}
