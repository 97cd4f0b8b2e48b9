// Streams one run's log into the page, and stays at its end unless the reader has scrolled up.

import { request } from "./api.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";

const MAX_CHARACTERS = 400000;
const RETRY_MS = 2000;
// The history has a log a moment after its run has ended.
const RETRIES_AFTER_END = 5;
const ESCAPES = /\x1b\[[0-9;?]*[A-Za-z]/g;

export class Log {
  text = "";
  problem = "";

  constructor(app) {
    this.app = app;
  }

  render(name, hasEnded) {
    this.hasEnded = hasEnded;
    if (JSON.stringify(name) !== this.following) {
      this.stop();
      [this.following, this.text, this.problem] = [JSON.stringify(name), "", "Loading…"];
    }
    if (!this.reading && !document.hidden) {
      this.reading = new AbortController();
      this.follow(name, this.reading.signal);
    }
    return [
      this.problem && h("p.subtle", {}, this.problem),
      h("pre.log", { tabindex: 0, role: "region", "aria-label": "Log", hidden: !this.text, mounted: (element) => this.show(element) }),
    ];
  }

  stop() {
    this.reading?.abort();
    this.reading = null;
  }

  async follow(name, signal) {
    for (let triesLeft = RETRIES_AFTER_END; triesLeft > 0 && !signal.aborted; triesLeft -= this.hasEnded) {
      const hadEnded = this.hasEnded;
      try {
        await this.read(name, signal);
        if (hadEnded) return;
      } catch (problem) {
        if (signal.aborted) return;
        // What was read while it ran is worth more than a complaint.
        this.problem = this.text ? "" : sentence(problem.message || "the log could not be loaded");
        this.app.draw();
      }
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }

  async read(name, signal) {
    const reader = (await request("log", name, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
    let [text, isCaughtUp] = ["", false];
    for (let chunk; !(chunk = await reader.read()).done && !signal.aborted; ) {
      // A second read shows nothing until it has caught up, and the start is cut off only rarely.
      isCaughtUp ||= text.length + chunk.value.length >= this.text.length;
      text += chunk.value;
      if (text.length > 2 * MAX_CHARACTERS) text = text.slice(-MAX_CHARACTERS);
      if (isCaughtUp) [this.text, this.problem] = [text, ""];
      this.drawSoon();
    }
    if (signal.aborted) return;
    if (!this.text.endsWith(text)) this.text = text;
    this.problem = this.text ? "" : "It has printed nothing.";
    this.drawSoon();
  }

  drawSoon() {
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(this.app.draw);
  }

  show(element) {
    if (element.shown === this.text) return;
    element.shown = this.text;
    // A progress bar rewrites its line, of which only the last version is shown.
    const lines = this.text.replace(ESCAPES, "").split(/\r*\n/);
    const text = lines.map((line) => line.slice(line.lastIndexOf("\r") + 1)).join("\n");
    const wasAtEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 20;
    const node = element.firstChild ?? element.appendChild(new Text());
    // Appending keeps a selection.
    if (text.startsWith(node.data)) node.appendData(text.slice(node.length));
    else node.data = text;
    if (wasAtEnd) element.scrollTop = element.scrollHeight;
  }
}
