// The section on the layers.

import { stepsText } from "page/buckets";
import { chartAt } from "page/chart";
import { arrange, byId, choices, el, fill, link, setText } from "page/dom";
import { changes, grid, oneLayer } from "page/layer-maps";
import { LayerTable, valueText } from "page/layer-table";
import { scene } from "page/scene";
import { source } from "page/sources";
import { tableOf } from "page/tables";
import { change, view } from "page/view";

const LISTED = 6;
const tables = new WeakMap();

function layerTable() {
  const detail = scene.layerView && source.detail(scene.run.name, scene.layerView.id);
  if (detail && !tables.has(detail)) tables.set(detail, new LayerTable(scene.layerView, detail));
  return detail && tables.get(detail);
}

/** The chosen layer's line, if the metric on show has that layer. */
export function layerChart(slot, height) {
  const table = view.layer && layerTable();
  const layer = table ? table.names.indexOf(view.layer) : -1;
  if (layer < 0) return null;
  const chart = chartAt(slot).label(
    `${table.panel.title} of ${table.short[layer]}`,
    view.layer,
    height,
  );
  return [chart, () => chart.draw([table, view.layer], () => oneLayer(chart, table))];
}

export function showLayers() {
  const panel = scene.layerView;
  byId("layers").hidden = !panel;
  if (!panel) return;
  choices(
    byId("view"),
    scene.run.curves.views.map((each) => [each.id, each.title]),
    panel.id,
  );
  setText(byId("view-reading"), panel.reading);
  const atStep = chartAt("grid", { overSteps: false, left: 160, bottom: 70 }).label(
    `${panel.title}, by depth and kind`,
    "At the chosen step. Compare along a row, since kinds differ by nature. Click a cell to plot it.",
    440,
  );
  const overTime = chartAt("changes", { left: 160, bottom: 70 }).label(
    `${panel.title}, against each layer's usual level`,
    "Trouble starts in the row that changes first. A column of several steps shows how unusual its extremes are.",
    440,
  );
  arrange(byId("maps"), [atStep.element, overTime.element]);
  const table = layerTable();
  if (!table) return;
  const names = table.found().map((layer) => [table.names[layer], table.names[layer]]);
  choices(
    byId("layer"),
    [["", "none"], ...names],
    table.names.includes(view.layer) ? view.layer : "",
  );
  atStep.draw([table, view.step, view.q, view.layer], () => grid(atStep, table));
  overTime.draw([table, view.q, view.layer], () => changes(overTime, table));
  const [chosen, draw] = layerChart("layer", 170) ?? [];
  arrange(byId("one-layer"), chosen ? [chosen.element] : []);
  byId("one-layer").hidden = !chosen;
  draw?.();
  listFurthest(table);
}

/** The maps in words, for a keyboard, a screen reader, or eyes that do not tell colours apart. */
function listFurthest(table) {
  const { first, last, values } = table.at(view.step);
  const size = (layer) => Math.min(Math.abs(table.change(values[layer], layer)), 1e9) || 0;
  const rows = table
    .found()
    .filter((layer) => !Number.isNaN(values[layer]))
    .sort((a, b) => size(b) - size(a))
    .slice(0, LISTED)
    .map((layer) => [
      table.names[layer],
      valueText(values[layer]),
      table.changeText(values[layer], layer),
    ]);
  fill(byId("furthest"), [rows, first, last], () => [
    el("h3", {}, `Furthest from their usual level, at ${stepsText(first, last)}`),
    tableOf("furthest", ["layer", "value", "change"], rows, {
      layer: (layer) => link(layer, () => change({ layer })),
    }),
  ]);
}
