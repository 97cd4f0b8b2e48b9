// The list of jobs, present and past. Its filters and its page are in the URL.

import { call } from "./api.js";
import { h } from "./dom.js";
import { ago, length, moment, number } from "./format.js";
import { badge, empty, link, note, table } from "./parts.js";

const STATES = {
  "": "All",
  running: "Running",
  "waiting,placing": "Waiting",
  paused: "Paused",
  succeeded: "Succeeded",
  failed: "Failed",
  deleted: "Deleted",
};
const FIELDS = { search: "Name", namespace: "Namespace", queue: "Queue", user: "User", worker: "Worker", selector: "Labels" };
const EXAMPLES = { search: "Part of a name", selector: "key=value" };
const TYPING_MS = 250;

export class JobsPage {
  title = "Jobs";
  advice = { failed: ["These jobs cannot be listed", "Check the filters above."] };

  constructor(app) {
    this.app = app;
  }

  get query() {
    return Object.fromEntries(new URLSearchParams(location.search));
  }

  get page() {
    return Math.max(1, parseInt(this.query.page) || 1);
  }

  async load() {
    const { namespace = "", search = "", selector = "", state, queue, user, worker } = this.query;
    const list = (text) => (text ? text.split(",") : []);
    const filter = { search: search.toLowerCase(), selector, states: list(state), queues: list(queue), users: list(user), workers: list(worker) };
    const answer = await call("jobs", { namespace, filter, page: this.page });
    if (this.shownPage && this.shownPage !== this.page) scrollTo(0, 0);
    [this.states, this.shownPage] = [answer.states, this.page];
    return answer;
  }

  close() {
    this.typing = clearTimeout(this.typing);
  }

  with(changes) {
    return link("/jobs", { ...this.query, page: "", ...changes });
  }

  controls() {
    const { query } = this;
    const onTyping = ({ target: { form } }) => {
      const typed = Object.fromEntries([...new FormData(form)].map(([name, text]) => [name, text.trim()]));
      clearTimeout(this.typing);
      this.typing = setTimeout(() => {
        this.typing = null;
        this.app.go(this.with(typed), { replace: true });
      }, TYPING_MS);
    };
    const field = ([name, label]) => {
      const value = this.typing ? undefined : (query[name] ?? "");
      const list = name === "namespace" && "namespaces";
      const input = { type: "search", name, value, list, placeholder: EXAMPLES[name] ?? "Any", autocomplete: "off", spellcheck: "false" };
      return h("label", {}, label, h("input", input));
    };
    const tab = ([state, name]) => {
      const count = Object.entries(this.states ?? {}).filter(([each]) => state.split(",").includes(each.toLowerCase())).reduce((n, [, more]) => n + more, 0);
      return h("a", { href: this.with({ state }), "aria-current": (query.state ?? "") === state && "true" }, name, count > 0 && h("small", {}, number(count)));
    };
    const namespaces = (this.app.session?.choices?.namespaces ?? []).map((each) => h("option", {}, each));
    return [
      h("form.filters", { role: "search", oninput: onTyping, onsubmit: () => false }, Object.entries(FIELDS).map(field), h("datalist", { id: "namespaces" }, namespaces)),
      h("nav.segments", { "aria-label": "State" }, Object.entries(STATES).map(tab)),
    ];
  }

  render({ jobs, more, notes }) {
    const { page } = this;
    const nothing = location.search
      ? [empty("No job matches", "Change the filters, or clear them."), h("p.centred", {}, h("a", { href: "/jobs" }, "Clear the filters"))]
      : empty("There are no jobs yet", "Submit one with `hubq run --gpus 1 --image IMAGE -- COMMAND`.");
    const turn = (name, to, exists) => h("a.button", { key: name, href: exists && this.with({ page: to > 1 && to }), "aria-disabled": !exists && "true" }, name);
    return [
      jobs.length ? h("section.card.flush.jobs", { key: "list" }, table("Jobs", COLUMNS, jobs, (job) => job.uid || `${job.namespace}/${job.kind}/${job.name}`)) : nothing,
      (more || page > 1) && h("nav.pages", { key: "pages", "aria-label": "Pages" }, turn("Previous", page - 1, page > 1), `Page ${page}`, turn("Next", page + 1, more)),
      notes.map(note),
    ];
  }
}

function name({ namespace, kind, name, uid }) {
  const path = ["/jobs", ...[namespace, kind, name].map(encodeURIComponent)].join("/");
  return [h("a", { href: link(path, { uid }) }, name), h("span.subtle.below", {}, `${namespace} · ${kind}`)];
}

function whereOrWhy({ waiting, position, cluster, reason }) {
  if (!waiting) return [cluster ?? "–", reason && h("span.problem.below", {}, reason)];
  return h("span.why", { title: waiting.message }, position && h("b", {}, `#${number(position)} `), waiting.message);
}

function time({ secondsRun, state, progress }) {
  const ran = secondsRun || state === "Succeeded" ? length(secondsRun) : "–";
  return [ran, state === "Unknown" && " + ?", progress?.total > 1 && h("span.subtle.below", {}, `${progress.done}/${progress.total} done`)];
}

const COLUMNS = [
  ["Job", name, "title"],
  ["State", (job) => badge(job.state)],
  ["Where or why", whereOrWhy, "wide"],
  ["User", (job) => h("span", { title: job.user }, job.shortUser || "–")],
  ["GPUs", (job) => number(job.gpus), "figure"],
  ["Time run", time, "figure"],
  ["Submitted", (job) => h("time", { datetime: job.created, title: moment(job.created) }, ago(job.created)), "figure"],
];
