// The key instruments, and the panels under each question.

import { chartAt } from "page/chart";
import { arrange, byId, el } from "page/dom";
import { layerChart } from "page/layers";
import { drawLines } from "page/lines";
import { scene } from "page/scene";
import { drawCloud, drawHistogram, drawJointHistogram } from "page/spreads";
import { matches, view } from "page/view";

const KEY_PANELS = 6;
const [KEY_HEIGHT, HEIGHT] = [140, 170];
const BEFORE_THE_VERDICT = ["lines:loss", "lines:grad_norm", "lines:lr"];
const DRAWERS = {
  lines: drawLines,
  examples: drawCloud,
  histogram: drawHistogram,
  "joint histogram": drawJointHistogram,
};
const sections = new Map();

const isFound = (panel) =>
  matches(
    panel.title,
    panel.id,
    ...(panel.lines ?? []).flatMap((line) => [line.label, line.metric]),
  );

function chartOf(place, panel, height) {
  const chart = chartAt(`${place} ${panel.id}`, { overSteps: panel.kind !== "joint histogram" });
  return [chart.label(panel.title, panel.reading, height), () => DRAWERS[panel.kind](chart, panel)];
}

function show(container, charts) {
  arrange(
    container,
    charts.map(([chart]) => chart.element),
  );
  return charts.map(([, draw]) => draw);
}

export function showInstruments() {
  const found = view.q ? [...scene.panels.values()].filter(isFound) : [];
  const usual = (scene.focus?.panels ?? BEFORE_THE_VERDICT).map((id) => scene.panels.get(id));
  const key = (found.length ? found : usual.filter(Boolean)).map((panel) =>
    chartOf("key", panel, KEY_HEIGHT),
  );
  const layer = scene.finding?.layer === view.layer && layerChart("key layer", KEY_HEIGHT);
  if (layer) key.splice(1, 0, layer);
  const drawings = show(byId("key"), key.slice(0, KEY_PANELS));

  const questions = new Map();
  for (const { question, panels } of scene.runs.flatMap((run) => run.curves.sections)) {
    const ids = panels.filter((panel) => !found.length || isFound(panel)).map((panel) => panel.id);
    if (ids.length) questions.set(question, new Set([...(questions.get(question) ?? []), ...ids]));
  }
  for (const [question, ids] of questions) {
    if (!sections.has(question)) {
      sections.set(
        question,
        el("section", {}, el("h2", {}, question), el("div", { className: "panels" })),
      );
    }
    const charts = [...ids].map((id) => chartOf("all", scene.panels.get(id), HEIGHT));
    drawings.push(...show(sections.get(question).lastElementChild, charts));
  }
  arrange(
    byId("questions"),
    [...questions.keys()].map((question) => sections.get(question)),
  );
  for (const draw of drawings) draw();
}
