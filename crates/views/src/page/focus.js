// The section with the flame graph, and what it shows of a picked transform.

const flame = new Flame(chooseFrame);
const pickedRow = () => data.rows.find((row) => row.name === state.transform);
const chosenView = () => data.graphs.find((graph) => graph.name === state.view) ?? data.graphs[0];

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
  const when = chosenRange() ? ", over all the time" : "";
  return [
    ranking("Kernels: where its own time goes" + when, row.functions, row.value),
    ranking("Hot source lines" + when, row.lines, row.value),
    split("Kinds of time" + when, row.kinds, row.nestings.length > 0 && "Called as " + row.nestings.join("; ")),
    split("Vector use" + when, row.vectors, paths + data.offered),
  ].filter(Boolean);
}

function pick(name) {
  if (!data.graphs.length) return;
  go({ transform: name, zoom: null });
  byId("focus").scrollIntoView();
}

function chooseFrame(node) {
  const isRow = flame.graph.towers && node.depth === 1 && data.rows.some((row) => row.name === node.label);
  if (isRow && node.label !== state.transform) pick(node.label);
  else go({ zoom: node === flame.root ? null : node.number });
}

// The transforms alone under a root of their own, if there is anything else: imports would dwarf them.
function preprocessingOf(root) {
  const children = root.children.filter((tower) => tower.kind === "transform");
  if (!children.length || children.length === root.children.length) return null;
  return { ...root, label: "preprocessing", children, weight: sum(children.map((tower) => tower.weight)) };
}

function descends(node, root) {
  while (node && !root.children.includes(node)) node = node.parent;
  return Boolean(node);
}

function setUpFocus() {
  const button = (name, changes) => html("button", { type: "button", click: () => go({ ...changes, zoom: null }) }, name);
  const [heading, panels] = [html("h2"), html("div", { class: "panels" })];
  const scopes = [button("Preprocessing", { all: null, transform: null }), button("Everything", { all: 1, transform: null })];
  const tabs = data.graphs.map((graph, at) => button(graph.title, { view: at ? graph.name : null }));
  const reset = button("Reset", { transform: null, all: null, search: null });
  const search = html("input", {
    type: "search", placeholder: "Search, as --focus does", "aria-label": "Search functions, files and libraries",
    input: () => go({ search: search.value }, "search"),
  });
  const hint = html("span", {}, data.graphs[0].towers ? "Pick a transform, here or in the table, for its kernels and source lines." : "");
  const tools = html("div", { class: "tools" }, heading, scopes, html("i", { class: "gap" }), tabs.length > 1 && tabs, search, reset);
  reveal("focus", tools, flame.matched, flame.element, flame.readout, html("div", { class: "ends" }, flame.legend, hint), panels);

  follow(KEYS, () => {
    const [row, view] = [pickedRow(), chosenView()];
    const graph = (row && view.by_row) || view;
    const { root, nodes } = growTree(graph, chosenRange());
    const [picked, narrow] = [row && graph.towers, preprocessingOf(root)];
    const tower = picked && (root.children.find((node) => node.label === row.name) ?? { ...root, label: row.name, weight: 0, children: [] });
    const top = tower || (!state.all && narrow) || root;
    flame.show(graph, top, descends(nodes[state.zoom], top) && nodes[state.zoom].weight ? nodes[state.zoom] : top, state.search);
    heading.textContent = (picked ? row.name : "Flame graph") + (top.weight ? "" : ": no samples here");
    panels.replaceChildren(...(picked && view === data.graphs[0] ? describe(row) : []));
    byId("focus").classList.toggle("picked", panels.hasChildNodes());
    hint.hidden = Boolean(picked);
    scopes[0].hidden = !narrow;
    scopes[1].hidden = !narrow && !picked;
    scopes.forEach((each, at) => each.setAttribute("aria-pressed", !picked && at === (top === root ? 1 : 0)));
    tabs.forEach((tab, at) => tab.setAttribute("aria-pressed", data.graphs[at] === view));
    reset.disabled = !["transform", "all", "zoom", "search"].some((key) => key in state);
    if (search.value !== (state.search ?? "")) search.value = state.search ?? "";
  });
  addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || event.defaultPrevented) return;
    if (event.target === search && search.value) go({ search: null });
    else go("zoom" in state ? { zoom: null } : { transform: null });
  });
}
