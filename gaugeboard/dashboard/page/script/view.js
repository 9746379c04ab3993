// What is being looked at. It lives in the address, so that it can be shared.

const TEXTS = ["run", "finding", "view", "layer", "q", "scale", "smooth", "theme"];
const STEPS = ["step", "from", "to"];

export const view = {};
const listeners = [];

export const onChange = (listener) => listeners.push(listener);

export function announce() {
  for (const listener of listeners) listener();
}

function read() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const name of TEXTS) view[name] = given.get(name) ?? "";
  for (const name of STEPS) view[name] = asStep(given.get(name));
  view.with = given.getAll("with");
}

export function asStep(text) {
  const step = Number.parseFloat(text);
  return Number.isFinite(step) ? Math.max(0, Math.round(step)) : null;
}

export function change(changes) {
  Object.assign(view, changes);
  const address = new URLSearchParams();
  for (const name of [...TEXTS, ...STEPS]) {
    if (view[name] !== "" && view[name] !== null) address.set(name, view[name]);
  }
  for (const name of view.with) address.append("with", name);
  // A notebook's frame has no address.
  if (location.protocol !== "about:") history.replaceState(null, "", `#${address}`);
  announce();
}

export const matches = (...texts) =>
  view.q
    .toLowerCase()
    .split(/\s+/)
    .every((word) => texts.some((text) => text?.toLowerCase().includes(word)));

read();
addEventListener("hashchange", () => {
  read();
  announce();
});
