// Wires the table to the graphs.

const byId = (id) => document.getElementById(id);
const flame = new Flame();
const state = { row: null, graph: data.graphs[0], everything: false };
const heading = html("h2");
const panels = html("div", { class: "panels" });
const scopes = ["Preprocessing", "Everything"].map((name, everything) =>
  html("button", { type: "button", click: () => widen(everything === 1) }, name));
const tabs = data.graphs.map((graph) => html("button", { type: "button", click: () => pick(state.row, graph) }, graph.title));

function setUpTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const follow = () => (root.dataset.theme = system.matches ? "dark" : "light");
  system.addEventListener("change", follow);
  byId("theme").addEventListener("click", () => (root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark"));
  follow();
}

function sortBy(head) {
  const column = head.cellIndex;
  const usual = column === 0 ? "ascending" : "descending";
  const order = head.getAttribute("aria-sort") === usual ? (column === 0 ? "descending" : "ascending") : usual;
  for (const other of head.parentNode.cells) other.removeAttribute("aria-sort");
  head.setAttribute("aria-sort", order);
  const compare = (a, b) => (column === 0 ? a.textContent.localeCompare(b.textContent) : a.dataset.value - b.dataset.value);
  const sign = order === "ascending" ? 1 : -1;
  for (const body of document.querySelectorAll("#rows .sortable")) {
    body.append(...[...body.rows].sort((a, b) => sign * compare(a.cells[column], b.cells[column])));
  }
}

function ranking(title, entries, whole) {
  const line = ([name, value, home]) => html("tr", {},
    html("td", { class: "code", title: name }, name, home && html("span", { class: "note" }, "  " + home)),
    html("td", { class: "n" }, amount(data.unit, value)),
    html("td", { class: "n" }, percent(value / whole)));
  return entries.length > 0 && html("div", {}, html("h3", {}, title), html("table", {}, entries.map(line)));
}

function split(title, entries, note) {
  const whole = sum(entries.map(([, part]) => part));
  const parts = entries.map(([name, part], index) => [name, part / whole, colour(name, index)]).filter(([, share]) => share > 0);
  return whole > 0 && html("div", {},
    html("h3", {}, title),
    html("div", { class: "split" }, parts.map(([, share, paint]) => html("i", { style: `flex:${share};background:${paint}` }))),
    legend(parts.map(([name, share, paint]) => [`${name} ${percent(share)}`, paint])),
    note && html("p", { class: "note" }, note));
}

function describe(row) {
  const paths = row.paths.length ? `Path chosen: ${row.paths.join(", ")}. ` : "";
  return [
    ranking("Kernels: where its own time goes", row.functions, row.value),
    ranking("Hot source lines", row.lines, row.value),
    split("Kinds of time", row.kinds, row.nestings.length > 0 && "Called as " + row.nestings.join("; ")),
    split("Vector use", row.vectors, paths + data.offered),
  ].filter(Boolean);
}

function widen(everything) {
  state.everything = everything;
  pick(null);
}

// The transforms alone under a root of their own, if there is anything else: imports would dwarf them.
function preprocessingOf(graph) {
  const root = growTree(graph);
  const transforms = root.children.filter((tower) => tower.kind === "transform");
  if (!transforms.length || transforms.length === root.children.length) return false;
  return Object.assign(root, { label: "preprocessing", children: transforms, weight: sum(transforms.map((tower) => tower.weight)) });
}

function pick(index, graph = state.graph) {
  const row = data.rows[index];
  Object.assign(state, { row: index, graph });
  graph.root ??= growTree(graph);
  graph.preprocessing ??= preprocessingOf(graph);
  const narrow = !state.everything && graph.preprocessing;
  const tower = row && graph.towers && graph.root.children.find((node) => node.label === row.name);
  const missing = row && graph.towers && !tower;
  heading.textContent = missing ? `${row.name} has no samples here` : tower ? row.name : "Flame graph";
  flame.show(tower || narrow || graph.root, graph.unit);
  panels.replaceChildren(...(tower && graph === data.graphs[0] ? describe(row) : []));
  scopes[0].hidden = !graph.preprocessing;
  scopes[1].hidden = !graph.preprocessing && !tower;
  scopes.forEach((button, n) => button.setAttribute("aria-pressed", !tower && n === (narrow ? 0 : 1)));
  tabs.forEach((tab, n) => tab.setAttribute("aria-pressed", data.graphs[n] === graph));
  for (const line of document.querySelectorAll("#rows tr[data-row]")) {
    if (Number(line.dataset.row) === index) line.setAttribute("aria-current", "true");
    else line.removeAttribute("aria-current");
  }
}

function onTableClick(event) {
  const line = event.target.closest("tr");
  if (!line?.querySelector("button")) return;
  const head = event.target.closest("thead th");
  if (head?.querySelector("button")) sortBy(head);
  if (!line.dataset.row || !state.graph) return;
  // The graph of waiting has no tower per transform, so picking one leaves it.
  pick(Number(line.dataset.row), state.graph.towers ? state.graph : data.graphs[0]);
  heading.scrollIntoView({ block: "nearest" });
}

function onTableKey(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const buttons = [...document.querySelectorAll("#rows tbody button")];
  if (!step || !buttons.includes(event.target)) return;
  buttons[buttons.indexOf(event.target) + step]?.focus();
  event.preventDefault();
}

function reveal(id, ...content) {
  byId(id).hidden = false;
  fill(byId(id).querySelector(".charts") ?? byId(id), {}, content);
}

setUpTheme();
fill(byId("rows"), { click: onTableClick, keydown: onTableKey }, []);
if (state.graph) {
  const hint = html("span", {}, state.graph.towers ? "Pick a transform in the table for its kernels and source lines." : "");
  const tools = html("div", { class: "tools" }, heading, scopes, html("i", { class: "gap" }), tabs.length > 1 && tabs, flame.search);
  reveal("focus", tools, flame.element, flame.readout, html("div", { class: "ends" }, flame.legend, hint), panels);
  pick(null);
}
if (timeline.usage.length) reveal("usage", html("h2", {}, "CPU over time"), usageChart());
if (timeline.lanes.length) reveal("threads", laneChart());
if (timeline.batches.length) reveal("batches", batchChart());
if (timeline.calls.length) reveal("batches", callChart());
if (timeline.memory.length) reveal("memory", memoryChart());
document.body.dataset.ready = "true";
