// The suspects, with their text shaded by the loss of each token.

import { byId, el, fill, number } from "page/dom";
import { scene } from "page/scene";
import { tableOf } from "page/tables";
import { matches, view } from "page/view";

const DARKEST = 10; // nats

export function shaded({ text, tokens }, hardToken) {
  if (!tokens) return el("span", { className: "tokens" }, text);
  const token = ([piece, loss]) =>
    typeof loss !== "number"
      ? el("span", { className: "quiet" }, piece)
      : el(
          "span",
          {
            className: loss >= hardToken ? "token hard" : "token",
            style: `--cost: ${0.8 * Math.min(1, loss / DARKEST)}`,
            title: `${number(loss, 3)} nats`,
          },
          piece,
        );
  return el("span", { className: "tokens" }, tokens.map(token));
}

/** A finding's examples, each with whatever the log has kept of it. */
export function examplesOf(finding) {
  const texts = new Map(finding.texts);
  const listed = new Map(scene.verdict.suspects.rows.map((row) => [row.id, row]));
  return finding.examples.map((id) => {
    const row = { id, score: "", seen: "", reason: "", ...listed.get(id) };
    return { ...row, text: row.text || texts.get(id) || "" };
  });
}

export function showExamples() {
  const suspects = scene.verdict?.suspects;
  const own = scene.finding ? examplesOf(scene.finding) : [];
  byId("examples").hidden = !suspects;
  if (!suspects) return;
  fill(byId("suspects"), [suspects, own, view.q], () => {
    const isOwn = (id) => own.some((row) => row.id === id);
    const rows = [...own, ...suspects.rows.filter((row) => !isOwn(row.id))].filter((row) =>
      matches(row.id, row.reason, row.text),
    );
    const key = ` A darker token has a higher loss, an underlined one ${suspects.hardToken} nats or more, and a grey one no label.`;
    return [
      el("p", {}, suspects.trust),
      rows.length > 0 &&
        el(
          "p",
          { className: "quiet" },
          `The worst ${suspects.rows.length}; gaugeboard suspects lists all.`,
          own.length > 0 && " ◇ marks those of the selected finding.",
          rows.some((row) => row.tokens) && key,
        ),
      rows.length > 0 &&
        tableOf(
          "suspects",
          ["id", "score", "seen", "reason", "text"],
          rows.map((row) => [row.id, row.score, String(row.seen), row.reason, row.text]),
          {
            id: (id) => (isOwn(id) ? el("b", {}, `◇\u00a0${id}`) : id),
            text: (_, n) => shaded(rows[n], suspects.hardToken),
          },
        ),
    ];
  });
}
