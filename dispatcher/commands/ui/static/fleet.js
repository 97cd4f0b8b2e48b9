// The workers: their health, their GPUs, and how the free ones are spread over nodes.

import { call } from "./api.js";
import { h } from "./dom.js";
import { counted, number, sentence, sum } from "./format.js";
import { badge, empty, link, meter, note, prose, stat } from "./parts.js";

// More nodes than this are drawn as one of each kind, with their count.
const MAX_DRAWN = 24;
const MAX_CELLS = 16;

export class FleetPage {
  title = "Fleet";
  advice = {
    forbidden: ["Only the fleet's operators see the workers", "Your own quota is under Teams, and your jobs are under Jobs."],
  };

  load() {
    return call("fleet");
  }

  render({ workers, states }) {
    if (!workers.length) return empty("There is no worker yet", "Add one with `hubq join NAME --managed --worker-kubeconfig FILE`.");
    const meters = workers.flatMap((each) => each.meters);
    const hasGpus = meters.some((each) => each.isGpu);
    const shown = meters.filter((each) => each.isGpu === hasGpus);
    const jobs = (label, ...wanted) =>
      stat(label, states ? number(sum(wanted, (each) => states[each] ?? 0)) : "?", { href: link("/jobs", { state: wanted.join().toLowerCase() }) });
    return [
      h(
        "div.stats",
        {},
        stat(hasGpus ? "GPUs in use" : "CPUs in use", number(sum(shown, (m) => m.used)), { of: number(sum(shown, (m) => m.quota)) }),
        stat("Workers ready", workers.filter((each) => each.health === "Ready").length, { of: workers.length }),
        jobs("Jobs running", "Running"),
        jobs("Jobs waiting", "Waiting", "Placing"),
      ),
      !states && note("the manager does not answer, so this may be outdated: run `hubq doctor`"),
      h("div.cards", {}, workers.map(card)),
    ];
  }
}

function card({ name, health, message, about, jobs, meters, nodes }) {
  const flavors = meters.map((each) => {
    const own = nodes.filter(({ flavor, resource }) => flavor === each.flavor && resource === each.resource);
    return h("div.flavor-block", {}, meter(each), own.length > 0 && fragmentation(own));
  });
  const running = jobs !== null && h("a", { href: link("/jobs", { worker: name, state: "running" }) }, counted(jobs, "job"));
  return h(
    "section.card",
    { key: name, "aria-label": name },
    h("div.card-head", {}, h("h2", {}, name), badge(health)),
    h("p.subtle", {}, running, about.map((each, position) => (running || position ? ` · ${each}` : each))),
    message && h("p.problem", {}, prose(sentence(message))),
    flavors,
    !meters.length && !message && h("p.subtle", {}, "It has reported no quota yet."),
  );
}

function fragmentation(groups) {
  const isFew = sum(groups, (each) => each.count) <= MAX_DRAWN;
  const drawn = groups.toSorted((a, b) => a.free - b.free).map((each) => (isFew ? Array(each.count).fill(node(each)) : node(each, each.count)));
  const free = sum(groups, (each) => each.free * each.count);
  const scattered = sum(groups, (each) => (each.free < each.size ? each.free * each.count : 0));
  const whole = sum(groups, (each) => (each.free >= each.size ? each.count : 0));
  const words = free
    ? [whole && `${counted(whole, "whole node")} free`, scattered && `${number(scattered)} free on nodes in use`].filter(Boolean).join(", ")
    : "Every node is full";
  return h("div.nodes", {}, h("div.node-list", { "aria-hidden": "true" }, drawn), h("p.subtle", {}, words));
}

function node({ size, free }, count) {
  const cells = Math.min(size, MAX_CELLS);
  const used = Math.ceil(((size - free) * cells) / size);
  const drawn = Array.from({ length: cells }, (_, position) => h("i", { class: position < used && "used" }));
  return h("span.node-group", { title: `${free} of ${size} free` }, h("span.node", {}, drawn), count && `× ${number(count)}`);
}
