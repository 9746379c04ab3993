// Where the runs come from: the file itself, or the server. Both have the same methods.

import { byId } from "page/dom";
import { announce, view } from "page/view";
import { parse, unpack } from "page/wire";

const POLL = 400; // ms
const REST = 4; // times as long as an answer took, before it is asked for again
const MOST_SHOWN = 6;

class Source {
  names = [];
  firstShown = [];
  runs = new Map(); // by name: curves, problem, revision, idle
  problem = "";

  /** The names of the runs on show. The verdict, the layers and the examples are the first's. */
  shown() {
    const names = view.run ? [view.run, ...view.with] : this.firstShown;
    return [...new Set(names)].slice(0, MOST_SHOWN);
  }
}

class FileSource extends Source {
  live = false;

  constructor(contents) {
    super();
    this.contents = contents;
    this.runs = new Map(contents.runs.map((run) => [run.name, run]));
    this.names = [...this.runs.keys()];
    this.firstShown = this.names;
  }

  shown() {
    const known = super.shown().filter((name) => this.runs.has(name));
    return known.length ? known : this.firstShown.slice(0, MOST_SHOWN);
  }

  verdict = (name) => this.runs.get(name).verdict;
  detail = (name, panel) => this.runs.get(name).details[panel];
  comparison = () => this.contents.comparison;
}

class ServerSource extends Source {
  live = true;
  answers = new Map();

  async ask(question, query = []) {
    const address = `api/${question}?${new URLSearchParams(query)}`;
    const response = await fetch(address, { signal: AbortSignal.timeout(120_000) });
    if (!response.ok) return { problem: `The server failed with status ${response.status}.` };
    return parse(await response.text());
  }

  async follow() {
    for (;;) {
      const start = performance.now();
      try {
        if (!document.hidden || !this.runs.size) await this.poll();
      } catch {
        this.problem = "The server does not answer. This is what it last sent. Trying again…";
      }
      announce();
      await new Promise((resume) =>
        setTimeout(resume, Math.min(1000, POLL + performance.now() - start)),
      );
    }
  }

  async poll() {
    const { answer, problem = "" } = await this.ask("runs");
    this.problem = problem;
    if (!answer) return;
    this.names = answer.names;
    // The page stays with the runs that it opened with, for as long as they are there.
    const stays = this.firstShown.length && this.firstShown.every((n) => this.names.includes(n));
    if (!stays) this.firstShown = answer.shown;
    await Promise.all(this.shown().map((name) => this.update(name)));
  }

  async update(name) {
    const old = this.runs.get(name) ?? {};
    const query = { run: name, revision: old.revision ?? "" };
    const { answer, problem = "" } = await this.ask("curves", query);
    if (answer?.curves && !extend(answer.curves, old.curves)) {
      this.runs.set(name, { ...old, revision: "" });
      return old.revision ? this.update(name) : undefined;
    }
    this.runs.set(name, { ...old, ...answer, problem });
  }

  /** The last answer that came. A newer one is asked for if the query or a run has changed. */
  latest(slot, question, query, names) {
    const known = this.answers.get(slot) ?? { restsUntil: 0 };
    this.answers.set(slot, known);
    const asked = JSON.stringify(query);
    const revisions = names.map((name) => this.runs.get(name)?.revision).join();
    const isStale = known.revisions !== revisions && performance.now() >= known.restsUntil;
    const canAsk = !this.problem && names.every((name) => !this.runs.get(name)?.problem);
    if (!known.waiting && canAsk && (known.asked !== asked || isStale)) {
      const start = performance.now();
      known.waiting = true;
      this.ask(question, query)
        .catch(() => ({ problem: "The server did not answer." }))
        .then(({ answer, problem }) => {
          const rest = Math.max(REST * (performance.now() - start), problem ? 2000 : 0);
          Object.assign(known, { asked, problem, waiting: false, revisions: problem ?? revisions });
          known.restsUntil = performance.now() + rest;
          if (!problem) known.answer = answer;
          announce();
        });
    }
    return known.answer;
  }

  verdict = (name) => this.latest(`verdict ${name}`, "verdict", { run: name }, [name]);
  verdictProblem = (name) => this.answers.get(`verdict ${name}`)?.problem;

  detail(name, panel, ids = []) {
    const steps = ["from", "to", "step"].filter((key) => view[key] !== null);
    const query = [
      ["run", name],
      ["panel", panel],
      ...steps.map((key) => [key, view[key]]),
      ...ids.map((id) => ["id", id]),
    ];
    return this.latest(`${panel} ${name}`, "detail", query, [name]);
  }

  comparison(names) {
    const query = names.map((name) => ["run", name]);
    return this.latest(`comparison ${names}`, "comparison", query, names);
  }
}

export const panelsOf = (curves) => curves?.sections.flatMap((section) => section.panels) ?? [];

/** Puts the earlier readings before the new ones. False if they do not add up to the whole. */
function extend(curves, earlier) {
  const known = new Map(panelsOf(earlier).map((panel) => [panel.id, panel]));
  return panelsOf(curves).every((panel) =>
    (panel.lines ?? []).every((line) => {
      const old = known.get(panel.id)?.lines.find((each) => each.label === line.label);
      if (old && curves.since > 0) {
        const kept = old.steps.findLastIndex((step) => step < curves.since) + 1;
        for (const part of ["steps", "values"]) {
          const whole = new Float64Array(kept + line[part].length);
          whole.set(old[part].subarray(0, kept));
          whole.set(line[part], kept);
          line[part] = whole;
        }
      }
      return line.steps.length === line.count;
    }),
  );
}

const packed = byId("packed");
export const source = packed
  ? new FileSource(await unpack(packed.textContent))
  : new ServerSource();
