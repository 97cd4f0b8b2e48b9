// One job: how it stands, its cycles, its log, and what may be done to it.

import { call } from "./api.js";
import { h } from "./dom.js";
import { length, moment, number, sentence } from "./format.js";
import { Log } from "./log.js";
import { badge, link } from "./parts.js";
import { timeline } from "./timeline.js";

const LINKS = { trace: "Trace", logs: "All logs" };

export class JobPage {
  // These are null until someone chooses. The log is then that of the last run.
  cycle = null;
  priorityClass = null;
  allPods = false;
  // The UID of the job for which someone has pressed Delete.
  deleting = null;
  outcome = null;

  constructor(app, namespace, kind, name) {
    Object.assign(this, { app, namespace, kind, title: name, reference: `${kind}/${name}`, log: new Log(app) });
  }

  async load(query) {
    this.name = { namespace: this.namespace, reference: this.reference, uid: query.get("uid") ?? "" };
    this.job = await call("job", this.name);
    return this.job;
  }

  close() {
    this.log.stop();
  }

  heading(job) {
    const crumbs = [h("a", { href: "/jobs" }, "Jobs"), " / ", h("a", { href: link("/jobs", { namespace: this.namespace }) }, this.namespace), ` / ${this.kind}`];
    const links = Object.entries(job?.links ?? {}).map(([key, href]) => h("a.button", { key, href, target: "_blank", rel: "noopener noreferrer" }, `${LINKS[key]} ↗`));
    return h(
      "div.heading",
      {},
      h("div", {}, h("p.subtle", {}, crumbs), h("div.heading-line", {}, h("h1", {}, this.title), job && badge(job.row.state))),
      job && h("div.actions", {}, links, this.actions(job)),
    );
  }

  set(changes) {
    Object.assign(this, changes);
    this.app.draw();
  }

  async act(verb) {
    const jobUid = verb === "delete" ? this.deleting : this.job.jobUid;
    const action = { namespace: this.namespace, reference: this.reference, jobUid, verb, priorityClass: this.priorityClass ?? "" };
    const outcome = await call("act", action).then(
      (text) => ({ text }),
      (problem) => ({ text: sentence(problem.message || "that did not reach the hub"), failed: true }),
    );
    this.set({ outcome, deleting: null, ...(verb === "priority" && { priorityClass: null }) });
    // These buttons go away once they have been used.
    if (verb === "delete" || verb === "priority") document.querySelector(".outcome")?.focus();
    this.app.refresh();
  }

  actions({ actions, priorityClass, jobUid }) {
    const may = (verb) => actions.includes(verb);
    const button = (key, label, onclick, more) => h("button", { key, onclick, ...more }, label);
    const classes = this.app.session?.choices?.priorityClasses ?? [];
    const chosen = this.priorityClass ?? (classes.includes(priorityClass) ? priorityClass : "");
    const choose = ({ target }) => this.set({ priorityClass: target.value });
    const options = [h("option", { value: "", disabled: true }, "Priority"), classes.map((each) => h("option", { key: each }, each))];
    const stop = may("resume") ? "resume" : "hold";
    return [
      may(stop) && button("stop", stop === "hold" ? "Hold" : "Resume", () => this.act(stop)),
      may("priority") && classes.length > 0 && h("select", { "aria-label": "Priority class", value: chosen, onchange: choose }, options),
      may("priority") && chosen && chosen !== priorityClass && button("priority", "Set priority", () => this.act("priority")),
      may("delete") && button("delete", this.deleting ? "Keep it" : "Delete…", () => this.set({ deleting: this.deleting ? null : jobUid })),
      may("delete") && this.deleting && button("confirm", "Stop and delete it", () => this.act("delete"), { class: "danger" }),
    ];
  }

  render(job) {
    const { outcome } = this;
    return [
      h("p.outcome", { role: "status", tabindex: -1, class: outcome?.failed && "problem" }, outcome?.text),
      h("div.split", {}, standing(job.explanation), facts(job)),
      job.cycles.length > 0 && h("section.card", { key: "cycles" }, h("h2", {}, "Cycles"), timeline(job)),
      this.logCard(job.cycles.filter((each) => each.started)),
    ];
  }

  logCard(runs) {
    const run = runs.find((each) => each.number === this.cycle) ?? runs.at(-1);
    const option = ({ number, worker }) => h("option", { key: number, value: number }, `Cycle ${number} on ${worker || "the hub"}`);
    const chooseRun = ({ target }) => this.set({ cycle: Number(target.value) });
    const controls = [
      h("label.check", {}, h("input", { type: "checkbox", onchange: ({ target }) => this.set({ allPods: target.checked }) }), "All pods"),
      runs.length > 1 && h("select", { "aria-label": "Cycle", value: run.number, onchange: chooseRun }, runs.map(option)),
    ];
    return h(
      "section.card",
      { key: "log" },
      h("div.card-head", {}, h("h2", {}, "Log"), run && h("div.actions", {}, controls)),
      run ? this.log.render({ ...this.name, cycle: run.number, allPods: this.allPods }, Boolean(run.ended)) : h("p.subtle", {}, "It has not run yet."),
    );
  }
}

function standing({ summary, details, workers }) {
  const reasons = Object.entries(workers).map(([name, why]) => h("div", { key: name }, h("dt", {}, name), h("dd", {}, sentence(why))));
  return h(
    "section.card",
    { key: "standing" },
    h("h2", {}, summary),
    details.map((each) => h("p", {}, each)),
    reasons.length > 0 && h("dl.reasons", { "aria-label": "Why it waits on each worker" }, reasons),
  );
}

function facts({ row, labels, priorityClass }) {
  const tags = Object.entries(labels).filter(([key]) => !key.includes("/")).map(([key, value]) => `${key}=${value}`);
  const listed = {
    User: row.user,
    Queue: row.queue,
    Priority: priorityClass,
    GPUs: number(row.gpus),
    Done: row.progress?.total > 1 && `${row.progress.done} of ${row.progress.total}`,
    "Time run": length(row.secondsRun),
    Submitted: moment(row.created),
    Labels: tags.length > 0 && tags.map((selector) => h("a.tag", { href: link("/jobs", { selector }) }, selector)),
  };
  const entries = Object.entries(listed).filter(([, value]) => value);
  return h("section.card", { key: "facts" }, h("dl.facts", {}, entries.map(([name, value]) => h("div", { key: name }, h("dt", {}, name), h("dd", {}, value)))));
}
