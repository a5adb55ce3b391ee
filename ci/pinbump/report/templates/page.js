"use strict";
// The page is whole without this script. It adds filters and copying, and never parses text as markup.

const all = (root, selector) => [...root.querySelectorAll(selector)];
const AXES = ["category", "cell", "suite"];
const OPEN_MATCHES = 10;

function readEntry(node) {
  const list = node.querySelector(".rows");
  const rows = all(list, "[data-category]").map((row) => ({ node: row, text: row.textContent.toLowerCase() }));
  const text = all(node, "summary h3, .facts, .messages pre, .why").map((part) => part.textContent);
  return { node, list, rows, text: text.join("\n").toLowerCase(), wasOpen: node.open };
}

// A row that names no cell or no suite belongs to all of them.
function fits(row, wanted) {
  return wanted.every(([axis, value]) => !row.dataset[axis] || row.dataset[axis].split(" ").includes(value));
}

// Matching rows move up in front of the fold, so a match is never out of sight.
function showRows(list, rows) {
  const [head, fold] = list.children;
  const shown = Number(list.dataset.shown);
  const fill = (target, some) => {
    if (some.length === target.children.length && some.every((row) => row.node.parentNode === target)) return;
    target.replaceChildren();
    for (const row of some) target.append(row.node);
  };
  fill(head, rows.slice(0, shown));
  if (!fold) return;
  fill(fold.lastElementChild, rows.slice(shown));
  fold.hidden = rows.length <= shown;
  fold.firstElementChild.textContent = `${(rows.length - shown).toLocaleString("en")} more`;
}

function enableFilters(form) {
  const fields = form.elements;
  const squares = all(document, ".square button");
  const isChosen = (square) => ["cell", "suite"].every((axis) => fields[axis].value === square.dataset[axis]);
  let entries;

  function apply() {
    entries ??= all(document, ".entry").map(readEntry);
    const terms = fields.search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const wanted = AXES.map((axis) => [axis, fields[axis].value]).filter(([, value]) => value);
    const active = terms.length + wanted.length > 0;
    let matches = 0;
    for (const entry of entries) {
      const missing = terms.filter((term) => !entry.text.includes(term));
      const rows = entry.rows.filter((row) => fits(row.node, wanted) && missing.every((t) => row.text.includes(t)));
      entry.node.hidden = rows.length === 0;
      if (entry.node.hidden) continue;
      matches += 1;
      entry.node.open = active ? matches <= OPEN_MATCHES : entry.wasOpen;
      showRows(entry.list, rows);
    }
    for (const section of all(document, ".findings")) section.hidden = !section.querySelector(".entry:not([hidden])");
    for (const square of squares) square.setAttribute("aria-pressed", isChosen(square));
    document.getElementById("nothing").hidden = matches > 0;
    fields.status.value = active ? `${matches.toLocaleString("en")} of ${entries.length.toLocaleString("en")} shown` : "";
  }

  function choose(values) {
    for (const name of ["search", ...AXES]) fields[name].value = values[name] ?? "";
    apply();
  }

  form.addEventListener("input", apply);
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("reset", (event) => {
    event.preventDefault();
    choose({});
  });
  for (const square of squares) {
    square.disabled = false;
    square.title = "Show only this job";
    square.setAttribute("aria-pressed", false);
    square.addEventListener("click", () => {
      choose(isChosen(square) ? {} : square.dataset);
      form.scrollIntoView({ block: "nearest" });
    });
  }
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, select")) return;
    event.preventDefault();
    fields.search.focus();
  });

  // A link to a cause must show it, whatever is filtered out or folded away.
  function reveal(hash) {
    const target = document.getElementById(hash.slice(1));
    if (!target?.matches(".entry")) return;
    if (target.hidden) choose({});
    target.open = true;
  }
  for (const link of all(document, "a[href^='#']")) link.addEventListener("click", () => reveal(link.hash));
  reveal(location.hash);
  form.hidden = false;
}

async function copy(button) {
  const command = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    // A page served over plain HTTP has no clipboard.
    getSelection().selectAllChildren(command);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

for (const button of all(document, ".copy")) {
  button.hidden = false;
  button.addEventListener("click", () => copy(button));
}
const filters = document.getElementById("filters");
if (filters) enableFilters(filters);
