// The quota tree, and each team's usage over time.

import { call } from "./api.js";
import { h } from "./dom.js";
import { counted, length, moment, number, percent, sum } from "./format.js";
import { empty, link, meter, note, prose, table } from "./parts.js";

const RANGES = { 1: "24 hours", 7: "7 days", 30: "30 days" };
const USAGE_MS = 20000;
const COLOURS = 7;

export class TeamsPage {
  title = "Teams";
  usage = null;
  due = 0;

  constructor(app) {
    this.app = app;
  }

  load(query) {
    const days = Object.hasOwn(RANGES, query.get("days")) ? Number(query.get("days")) : 1;
    if (days !== this.days || Date.now() > this.due) this.loadUsage(days);
    return call("teams");
  }

  // A slow history must not hold up the quota.
  async loadUsage(days) {
    [this.days, this.due] = [days, Date.now() + USAGE_MS];
    const usage = await call("usage", { days }).catch((problem) => ({ problem }));
    if (days === this.days) this.usage = usage;
    this.app.draw();
  }

  render({ teams, isWhole }) {
    const ranges = Object.entries(RANGES).map(([days, name]) =>
      h("a", { href: link("/teams", { days }), "aria-current": Number(days) === this.days && "true" }, name),
    );
    return [
      teams.length
        ? h("section.card.flush", { key: "tree" }, tree(teams, isWhole))
        : empty("There is no team yet", "An operator adds one with `hubq team add NAME --quota nvidia.com/gpu=8`."),
      h(
        "section.card",
        { key: "usage" },
        h("div.card-head", {}, h("h2", {}, "Usage"), h("nav.segments", { "aria-label": "Range of time" }, ranges)),
        usage(this.usage),
      ),
    ];
  }
}

function tree(teams, isWhole) {
  const name = (team) => [
    h("span.team", { style: { "--depth": team.depth }, class: team.depth > 0 && "is-child" }, team.name, team.isCohort && h("span.tag", {}, "cohort")),
    team.problem && h("p.problem", {}, team.problem),
  ];
  const columns = [
    [isWhole ? "Team" : "Your queue", name, "title"],
    ["Quota in use", (team) => (team.meters.length ? team.meters.map(meter) : h("span.subtle", {}, "No quota of its own")), "wide"],
    ["Running", (team) => number(team.running), "figure"],
    ["Waiting", (team) => h("span", { class: team.waiting > 0 && "backlog" }, number(team.waiting)), "figure"],
  ];
  return table("Quota", columns, teams, (team) => `${team.isCohort}/${team.name}`);
}

function usage(answer) {
  if (!answer) return h("p.loading", { role: "status" }, "Loading…");
  if (answer.problem) return note(answer.problem.message || "the usage could not be loaded");
  const { report, gpus } = answer;
  if (!report) return h("p.subtle", {}, prose("This hub keeps no history. Its admin turns one on with `hubq install hub --history`."));
  const [resources, unit] = gpus.length ? [gpus, "GPU-hours"] : [["cpu"], "CPU-hours"];
  const hoursIn = (hours) => sum(resources, (each) => hours[each] ?? 0);
  const rows = report.rows.toSorted((a, b) => hoursIn(b.hours) - hoursIn(a.hours));
  const colour = (name) => `series-${Math.min(rows.findIndex((each) => each.name === name), COLOURS)}`;
  const wait = (seconds) => (seconds === null ? "–" : length(seconds));
  const columns = [
    ["Team", (row) => [h("i.swatch", { class: colour(row.name) }), row.name || "Unknown"], "title"],
    [unit, (row) => number(hoursIn(row.hours)) + (row.unmeasuredRuns ? " + ?" : ""), "figure"],
    ["Lost to preemption", (row) => number(hoursIn(row.hoursLost)), "figure"],
    ["Runs", (row) => number(row.runs), "figure"],
    ["Mean wait", (row) => wait(row.meanWaitSeconds), "figure"],
    ["Longest wait", (row) => wait(row.maxWaitSeconds), "figure"],
  ];
  const { begins, gaps } = report.coverage;
  const isShort = begins && Date.parse(begins) > Date.parse(report.since);
  return [
    rows.length ? chart(report, unit, hoursIn, colour) : h("p.subtle", {}, "No run was recorded in this time."),
    isShort && h("p.subtle", {}, `The hatched time is not recorded: the history begins at ${moment(begins)}.`),
    gaps.length > 0 && note(`the history has ${counted(gaps.length, "gap")} in the hatched time, so hours may be missing`),
    rows.length > 0 && table("Usage", columns, rows, (row) => row.name),
  ];
}

function chart({ since, until, periodSeconds, overTime, coverage }, unit, hoursIn, colour) {
  const step = periodSeconds * 1000;
  const first = Math.floor(Date.parse(since) / step) * step;
  const periods = Array.from({ length: Math.ceil((Date.parse(until) - first) / step) }, (_, n) => ({ start: first + n * step, points: [] }));
  for (const point of overTime) periods[(Date.parse(point.start) - first) / step]?.points.push(point);
  const top = roundedUp(Math.max(...periods.map(({ points }) => sum(points, (each) => hoursIn(each.hours)))));
  const missing = [{ since: 0, until: coverage.begins ?? until }, ...coverage.gaps];
  const format = periodSeconds < 86400 ? { hour: "numeric" } : { month: "short", day: "numeric", timeZone: "UTC" };
  const every = Math.ceil(periods.length / 6);
  const column = ({ start, points }, position) => {
    const label = new Date(start).toLocaleString(undefined, format);
    const hasGap = missing.some((gap) => new Date(gap.since) < start + step && new Date(gap.until) > start);
    const part = ({ name, hours }) =>
      h("span", { class: colour(name), title: `${name}, ${label}: ${number(hoursIn(hours))} ${unit}`, style: { height: percent(hoursIn(hours), top) } });
    const parts = points.toSorted((a, b) => colour(a.name).localeCompare(colour(b.name))).map(part);
    return h("div.column", { class: hasGap && "has-gap", "data-label": position % every === 0 && label }, parts);
  };
  return h(
    "figure.chart",
    { role: "img", "aria-label": `${unit} over time. The table below has the sums.` },
    h("figcaption.subtle", {}, `${unit} per ${periodSeconds < 86400 ? "hour" : "day"}`),
    h("div.axis", {}, [top, top / 2, 0].map((each) => h("span", {}, number(each)))),
    h("div.columns", {}, periods.map(column)),
  );
}

function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value || 1));
  return [1, 2, 4, 6, 8, 10].map((each) => each * power).find((each) => each >= value);
}
