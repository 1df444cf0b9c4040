// A flame graph that hangs from its root, with zoom, search and a cursor for the keyboard.

const FRAME_HEIGHT = 18;
const FRAME_KINDS = {
  transform: "transform", python: "Python", native: "native", guessed: "native, guessed",
  kernel: "kernel", wait: "off the CPU", other: "other",
};

function growTree(graph) {
  const root = { label: "all", kind: "other", home: "", weight: 0, depth: 0, children: [] };
  const path = [root];
  for (const [depth, frame, weight] of graph.nodes) {
    const [label, kind, home] = graph.frames[frame];
    const node = { label, kind, home, weight, depth: depth + 1, parent: path[depth], children: [] };
    node.parent.children.push(node);
    path[depth + 1] = node;
  }
  root.weight = sum(root.children.map((tower) => tower.weight));
  return root;
}

// Visits depth first without recursion: stacks can be thousands of frames deep.
function walk(start, enter) {
  const pending = [[start, 0]];
  while (pending.length) {
    const [node, offset] = pending.pop();
    if (!enter(node, offset)) continue;
    let next = offset;
    for (const child of node.children) {
      pending.push([child, next]);
      next += child.weight;
    }
  }
}

class Flame {
  constructor() {
    this.canvas = html("div");
    this.readout = html("p", { class: "readout code", "aria-live": "polite" });
    this.legend = html("div", { class: "legend" });
    this.search = html("input", {
      type: "search", placeholder: "Search frames", "aria-label": "Search frames", input: () => this.draw(),
    });
    this.element = html("div", {
      class: "flame", tabindex: 0, role: "application",
      "aria-label": "Flame graph. Arrow keys move, Enter zooms in, Escape zooms out.",
      keydown: (event) => this.key(event),
      click: (event) => event.target.node && this.zoom(event.target.node),
      mouseover: (event) => event.target.node && this.describe(event.target.node),
    }, this.canvas);
  }

  show(root, unit) {
    Object.assign(this, { root, unit });
    this.zoom(root);
  }

  zoom(node) {
    this.zoomed = this.cursor = node;
    this.draw();
  }

  describe(node) {
    const share = `${percent(node.weight / this.root.weight)} of ${this.root.label}`;
    const home = node.kind === "python" ? "" : node.home;
    this.readout.textContent = [node.label, amount(this.unit, node.weight), share, home].filter(Boolean).join("  ·  ");
  }

  draw() {
    const wanted = this.search.value.toLowerCase();
    const matches = (node) => wanted !== "" && node.label.toLowerCase().includes(wanted);
    const frames = document.createDocumentFragment();
    const kinds = new Set();
    let deepest = 0;
    this.drawn = new Map();
    const place = (node, left, width, extra) => {
      const level = node.depth - this.root.depth;
      const style = `left:${100 * left}%;width:${100 * width}%;top:${level * FRAME_HEIGHT}px`;
      const classes = `frame ${node.kind} ${extra} ${matches(node) ? "match" : ""}`;
      const frame = html("div", { class: classes, style }, width > 0.02 && node.label);
      frame.node = node;
      frames.append(frame);
      this.drawn.set(node, frame);
      kinds.add(node.kind);
      deepest = Math.max(deepest, level);
    };
    for (let node = this.zoomed; node !== this.root; node = node.parent) place(node.parent, 0, 1, "caller");
    walk(this.zoomed, (node, offset) => {
      const width = node.weight / this.zoomed.weight;
      if (width >= 0.001) place(node, offset / this.zoomed.weight, width, "");
      return width >= 0.001;
    });
    this.canvas.style.height = (deepest + 1) * FRAME_HEIGHT + "px";
    this.canvas.replaceChildren(frames);
    const entry = ([kind, name]) => html("span", {}, html("i", { class: kind }), name);
    this.legend.replaceChildren(...Object.entries(FRAME_KINDS).filter(([kind]) => kinds.has(kind)).map(entry));
    this.point(this.cursor);
    if (wanted) this.count(matches);
  }

  count(matches) {
    let found = 0;
    walk(this.zoomed, (node) => {
      if (matches(node)) found += node.weight;
      return !matches(node);
    });
    this.readout.textContent = `Matches hold ${amount(this.unit, found)}, ${percent(found / this.zoomed.weight)} of ${this.zoomed.label}`;
  }

  point(node) {
    this.drawn.get(this.cursor)?.classList.remove("cursor");
    this.cursor = node;
    this.drawn.get(node)?.classList.add("cursor");
    this.describe(node);
  }

  key(event) {
    const { parent, children } = this.cursor;
    const beside = (step) => parent?.children[parent.children.indexOf(this.cursor) + step];
    const moves = { ArrowUp: parent, ArrowDown: children[0], ArrowLeft: beside(-1), ArrowRight: beside(1) };
    if (event.key === "Enter") this.zoom(this.cursor);
    else if (event.key === "Escape") this.zoom(this.root);
    else if (!(event.key in moves)) return;
    else if (this.drawn.has(moves[event.key])) this.point(moves[event.key]);
    this.drawn.get(this.cursor)?.scrollIntoView({ block: "nearest" });
    event.preventDefault();
  }
}
