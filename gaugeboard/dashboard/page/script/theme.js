import { announce, view } from "page/view";

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", announce);

export const theme = {};

export function updateTheme() {
  const name = (view.theme ? view.theme === "dark" : prefersDark.matches) ? "dark" : "light";
  if (name === theme.name) return;
  document.documentElement.dataset.theme = name;
  const style = getComputedStyle(document.documentElement);
  const value = (key) => style.getPropertyValue(`--${key}`).trim();
  for (const key of ["paper", "ink", "quiet", "rule", "error", "chosen"]) theme[key] = value(key);
  for (const key of ["lines", "changes"]) theme[key] = value(key).split(/\s+/);
  theme.name = name;
}
