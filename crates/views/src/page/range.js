// Choosing a range of time, and the verdict for it. A range is a pair of indices of the slices' edges.

const slices = data.slices;
const edges = slices.edges;
const lastEdge = edges.length - 1;
const clock = (seconds) => Number(seconds.toFixed(3));
const edgeOf = (seconds) => edges.reduce((best, edge, at) => (Math.abs(edge - seconds) < Math.abs(edges[best] - seconds) ? at : best), 0);

// The chosen range, or null for all the time.
function chosenRange() {
  if (lastEdge < 1 || (state.from ?? state.to) === undefined) return null;
  const [from, to] = [edgeOf(Number(state.from ?? 0)), edgeOf(Number(state.to ?? edges[lastEdge]))];
  return from < to ? [from, to] : null;
}

function chooseRange(range, kind) {
  const [from, to] = range ? range.map((at) => clock(edges[at])) : [null, null];
  go({ from, to }, kind);
}

const sumOver = (values, [from, to]) => sum(values.slice(from, to));

function sumSparse(pairs, [from, to]) {
  let total = 0;
  for (let at = 0; at < pairs.length; at += 2) if (from <= pairs[at] && pairs[at] < to) total += pairs[at + 1];
  return total;
}

function rangeVerdict(range) {
  const [run, lost, batches] = [0, 1, 2].map((part) => sumOver(slices.trainer.map((slice) => slice[part]), range));
  const when = `From ${clock(edges[range[0]])} s to ${clock(edges[range[1]])} s`;
  const pace = slices.trainer[0]?.[2] === null ? "" : `, at ${brief(batches / run)} batches a second`;
  const weights = data.rows.map((row, at) => (row.preprocessing ? sumSparse(slices.rows[at], range) : 0));
  const most = Math.max(0, ...weights);
  const first = run > 0
    ? `${when} the trainer lost ${Math.round(100 * Math.min(1, lost / run))}% of its time to input${pace}.`
    : `${when} no trainer was between its first batch and its last.`;
  const share = Math.round((100 * most) / sumOver(slices.preprocessing, range));
  const second = most > 0 ? `${data.rows[weights.indexOf(most)].name} took ${share}% of the preprocessing.` : "No preprocessing ran.";
  return { first, second, lost: run > 0 ? Math.min(1, lost / run) : null };
}

// Lets `chart`, whose plot shows the whole period, choose a range by dragging or by the keyboard.
function choosable(chart, height) {
  if (lastEdge < 1) return chart;
  const shade = svg("rect", { class: "chosen", y: -4, height: height + 8 });
  const paint = (range) => {
    const [left, right] = (range ?? [0, 0]).map((at) => atTime(edges[at] - timeline.start));
    fill(shade, { x: left, width: right - left }, []);
  };
  const timeAt = (event) => timeline.start + (timeline.seconds * (event.clientX - chart.getBoundingClientRect().left - LEFT)) / PLOT;
  const dragged = (event) => {
    const [from, to] = [anchor.time, timeAt(event)].map(edgeOf).sort((a, b) => a - b);
    return from < to ? [from, to] : [Math.min(from, lastEdge - 1), Math.min(from + 1, lastEdge)];
  };
  const moved = (event) => anchor && Math.abs(event.clientX - anchor.x) > 3;
  let anchor = null;
  chart.repaint = () => paint(chosenRange());
  chart.repaint();
  return fill(chart, {
    class: "time", tabindex: 0, role: "application",
    "aria-label": `${chart.getAttribute("aria-label")}. Arrow keys move the chosen range, with Shift they resize it, and Escape drops it.`,
    pointerdown: (event) => {
      if (event.button !== 0) return;
      anchor = { x: event.clientX, time: timeAt(event) };
      chart.setPointerCapture(event.pointerId);
    },
    pointermove: (event) => moved(event) && paint(dragged(event)),
    pointerup: (event) => {
      const wait = anchor && slices.waits.find(([from, to]) => edges[from] <= anchor.time && anchor.time <= edges[to]);
      if (moved(event) || wait) chooseRange(moved(event) ? dragged(event) : wait);
      anchor = null;
      chart.repaint();
    },
    pointercancel: () => ((anchor = null), chart.repaint()),
    keydown: rangeKey,
  }, [shade]);
}

function rangeKey(event) {
  const [step, range] = [{ ArrowLeft: -1, ArrowRight: 1 }[event.key], chosenRange()];
  if (event.key === "Escape" && range) chooseRange(null);
  else if (!step || event.altKey) return;
  else {
    const [from, to] = range ? [range[0] + (event.shiftKey ? 0 : step), range[1] + step] : [0, 1];
    if (0 <= from && from < to && to <= lastEdge) chooseRange([from, to], "keys");
  }
  event.preventDefault();
}

// The share of each slice that the trainer lost to input, and a button for each long wait.
function lossChart() {
  const marks = slices.trainer.map(([run, lost], at) => {
    const [left, right] = [at, at + 1].map((edge) => atTime(edges[edge] - timeline.start));
    const place = { x: left, width: right - left, "shape-rendering": "crispEdges" };
    const height = 36 * Math.min(1, lost / run);
    return run > 0 && [svg("rect", { ...place, y: 0, height: 36, class: "fed" }), svg("rect", { ...place, y: 36 - height, height, class: "lost" })];
  });
  const button = ([from, to]) => html("button", { type: "button", click: () => chooseRange([from, to]) },
    `${duration(edges[to] - edges[from])} at ${brief(edges[from])} s`);
  return [
    timeChart("Time lost to input", 36, rowLabel(22, "lost to input"), marks),
    html("p", { class: "note" }, "Drag over any time chart, or press an arrow key on it, to choose a range."),
    slices.waits.length > 0 && html("div", { class: "tools", id: "waits" }, html("span", { class: "note" }, "Long waits:"), slices.waits.map(button)),
  ];
}

function setUpRange() {
  const [headline, bar, meter] = [document.querySelector("h1"), byId("range"), document.querySelector(".meter")];
  const whole = headline.textContent;
  const [label, command] = [html("span"), html("code")];
  const note = html("p", { class: "note" }, "The findings and the further tables are about all the time. For this range, run ", command);
  headline.after(note);
  fill(bar, {}, [label, html("button", { type: "button", click: () => chooseRange(null) }, "All the time")]);
  follow(["from", "to"], () => {
    const range = chosenRange();
    const { first, second, lost } = range ? rangeVerdict(range) : { lost: data.lost };
    headline.textContent = range ? `${first} ${second}` : whole;
    label.textContent = first ?? "";
    command.textContent = range ? `feedscope report DIR --from ${clock(edges[range[0]])} --to ${clock(edges[range[1]])}` : "";
    bar.hidden = note.hidden = !range;
    if (meter) {
      meter.firstChild.style.width = percent(lost ?? 0);
      const ends = meter.nextElementSibling.querySelectorAll("b");
      [lost, 1 - lost].forEach((share, at) => (ends[at].textContent = lost === null ? "–" : percent(share)));
    }
    for (const chart of document.querySelectorAll("svg.time")) chart.repaint();
  });
}
