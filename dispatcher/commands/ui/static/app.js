// Chooses the page by the URL, asks for its data every second, and says what to do if that fails.

import { call, takeKeyFromLink } from "./api.js";
import { h, render } from "./dom.js";
import { FleetPage } from "./fleet.js";
import { JobPage } from "./job.js";
import { JobsPage } from "./jobs.js";
import { empty, prose } from "./parts.js";
import { TeamsPage } from "./teams.js";

const PAUSE_MS = 700;
const SESSION_MS = 30000;
const TABS = { "/": "Fleet", "/teams": "Teams", "/jobs": "Jobs" };
const THEMES = ["auto", "light", "dark"];
const ADVICE = {
  key: ["This browser lacks the key", "Open the whole link that `hubq ui` printed. It is new at each start."],
  stopped: ["hubq ui is not running", "Start it again with `hubq ui`, and open the link that it prints."],
  disconnected: ["The hub does not answer", "This page keeps trying. If that lasts, check your network and run `hubq doctor`."],
  expired: ["The hub no longer accepts your login", "Log in to the cluster again, and restart `hubq ui`."],
  forbidden: ["You may not see this", "Ask the hub's admin for the role `view` or `edit` in your team's namespace."],
  missing: ["There is no such job", "It may have been deleted. The list of jobs shows all that is known."],
  failed: ["This cannot be shown", "If the message below does not help, run `hubq doctor`."],
};
// With these, the last data stays on the screen.
const PASSING = ["stopped", "disconnected"];

const app = { session: null, go, draw, refresh };
let page, data, problem, updated, timer;
let sessionDue = 0;
let lastAsked = 0;

function pageFor(path) {
  // Unlike `decodeURIComponent`, this takes any text.
  const [, section, ...names] = path.split("/").map((each) => new URLSearchParams(`part=${each}`).get("part"));
  if (section === "jobs") return names.length ? new JobPage(app, ...names) : new JobsPage(app);
  return section === "teams" ? new TeamsPage(app) : new FleetPage(app);
}

function go(url, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", url);
  follow();
}

function follow() {
  if (page?.path !== location.pathname) {
    const isFirst = !page;
    page?.close?.();
    page = Object.assign(pageFor(location.pathname), { path: location.pathname });
    data = problem = undefined;
    draw();
    if (!isFirst) document.querySelector("main").focus();
    scrollTo(0, 0);
  }
  refresh();
}

async function refresh() {
  clearTimeout(timer);
  const asked = ++lastAsked;
  if (Date.now() > sessionDue) loadSession();
  const [loaded] = await Promise.allSettled([page.load(new URLSearchParams(location.search))]);
  if (asked !== lastAsked) return;
  problem = loaded.reason;
  if (!problem) [data, updated] = [loaded.value, new Date()];
  else if (!PASSING.includes(problem.kind)) data = undefined;
  if (!document.hidden) timer = setTimeout(refresh, PAUSE_MS);
  draw();
}

async function loadSession() {
  sessionDue = Date.now() + SESSION_MS;
  try {
    app.session = await call("session");
    draw();
  } catch {
    sessionDue = 0; // The page's own call reports the problem.
  }
}

function nextTheme() {
  localStorage.setItem("theme", THEMES[(THEMES.indexOf(theme()) + 1) % THEMES.length]);
  draw();
}

function theme() {
  return localStorage.getItem("theme") ?? "auto";
}

function header() {
  const section = `/${location.pathname.split("/")[1]}`;
  const tabs = Object.entries(TABS).map(([href, name]) => h("a", { href, "aria-current": href === section && "page" }, name));
  const isOffline = problem && PASSING.includes(problem.kind);
  return h(
    "header",
    {},
    h("span.brand", {}, h("img", { src: "/static/icon.svg", alt: "" }), "hubq"),
    h("nav", { "aria-label": "Sections" }, tabs),
    h("span.who", { title: app.session?.server }, app.session?.user),
    (data || isOffline) && h("span.live", { class: isOffline && "is-offline" }, isOffline ? "Offline" : "Live"),
    h("button.quiet", { onclick: nextTheme }, `Theme: ${theme()}`),
  );
}

function draw() {
  const [title, advice] = problem ? (page.advice?.[problem.kind] ?? ADVICE[problem.kind] ?? ADVICE.failed) : [];
  const outdated = data && problem && [h("b", {}, `${title}. `), prose(advice), ` This is from ${updated.toLocaleTimeString()}.`];
  const content = data ? page.render(data) : problem ? empty(title, advice, problem.message) : h("p.loading", { role: "status" }, "Loading…");
  document.documentElement.dataset.theme = theme();
  document.title = `${page.title} · hubq`;
  render(
    document.getElementById("app"),
    header(),
    h("div.banner", { role: "alert" }, outdated),
    h("main", { key: page.path, tabindex: -1 }, page.heading?.(data) ?? h("h1", {}, page.title), page.controls?.(), content),
  );
}

addEventListener("click", (event) => {
  const anchor = event.target.closest("a[href^='/']");
  if (!anchor || event.button || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(anchor.getAttribute("href"));
});
addEventListener("popstate", () => (takeKeyFromLink(), follow()));
// A browser has only six connections to a server, so a hidden tab must hold none.
document.addEventListener("visibilitychange", () => (document.hidden ? page.close?.() : refresh()));
takeKeyFromLink();
follow();
