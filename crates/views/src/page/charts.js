// The charts. They share one width and one left margin, so that their time axes line up.

let [WIDTH, LEFT, PLOT] = [0, 0, 0];
const STATES = [
  ["running", "#47b07a"], ["no core", "#f0b63c"], ["waiting for a batch", "#e2645c"],
  ["waiting for work", "#aeb6c2"], ["blocked on IO, a lock or a sleep", "#9d7ad6"],
];
const timeline = data.timeline;
const atTime = (seconds) => LEFT + (PLOT * Math.min(seconds, timeline.seconds)) / timeline.seconds;
const clip = (name, most = Math.floor((LEFT - 8) / 6.4)) => (name.length > most ? name.slice(0, most - 1) + "…" : name);
const rowLabel = (y, name) => svg("text", { x: LEFT - 8, y, "text-anchor": "end" }, clip(name), svg("title", {}, name));

// Sets the charts' width in pixels. Returns whether that changed it.
function fitCharts(width) {
  const changed = width !== WIDTH;
  [WIDTH, LEFT] = [width, width < 700 ? 92 : 160];
  PLOT = Math.max(1, WIDTH - LEFT - 16);
  return changed;
}

function roundStep(range, count) {
  const power = 10 ** Math.floor(Math.log10(range / count));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => range / step <= count);
}

function chart(label, height, ticks, ...marks) {
  const tick = ([x, text]) => [
    svg("line", { class: "rule", x1: x, x2: x, y1: 0, y2: height + 4 }),
    svg("text", { x, y: height + 17, "text-anchor": "middle" }, text),
  ];
  return svg("svg", { viewBox: `0 -8 ${WIDTH} ${height + 30}`, role: "img", "aria-label": label }, ticks.map(tick), marks);
}

function timeChart(label, height, ...marks) {
  const minutes = timeline.seconds > 600 ? 60 : 1;
  const step = minutes * roundStep(timeline.seconds / minutes, Math.max(2, PLOT / 70));
  const ticks = [];
  for (let n = Math.ceil(timeline.start / step); n * step <= timeline.start + timeline.seconds; n++) {
    const text = minutes > 1 ? brief((n * step) / 60) + " min" : duration(n * step);
    ticks.push([atTime(n * step - timeline.start), text]);
  }
  return choosable(chart(label, height, ticks, marks), height);
}

// A linear axis from zero, in round multiples of `unit`. Returns its scale and its marks.
function valueAxis(height, most, format, unit = 1) {
  const step = unit * roundStep((most || 1) / unit, 4);
  const steps = Math.ceil((most || 1) / step);
  const scale = (value) => height - (height * value) / (steps * step);
  const marks = Array.from({ length: steps + 1 }, (_, n) => [
    svg("line", { class: "rule", x1: LEFT, x2: LEFT + PLOT, y1: scale(n * step), y2: scale(n * step) }),
    rowLabel(scale(n * step) + 4, format(n * step)),
  ]);
  return [scale, marks];
}

// One stepped band per series, each on top of those before it.
function bands(series, scale) {
  const floor = series[0].values.map(() => 0);
  const x = (bin) => (LEFT + (PLOT * bin) / floor.length).toFixed(1);
  const edge = () => floor.flatMap((level, bin) => [bin, bin + 1].map((at) => `${x(at)},${scale(level).toFixed(1)}`));
  return series.map(({ name, paint, values }) => {
    const below = edge().reverse();
    values.forEach((value, bin) => (floor[bin] += value));
    return svg("polygon", { points: [...edge(), ...below].join(" "), fill: paint }, svg("title", {}, name));
  });
}

function usageChart() {
  const series = timeline.usage.map(([name, values], index) => ({ name, values, paint: colour(name, index) }));
  const most = Math.max(...series[0].values.map((_, bin) => sum(series.map(({ values }) => values[bin]))));
  const [scale, axis] = valueAxis(170, most, (value) => brief(value / 100) + (value === 100 ? " core" : " cores"), 100);
  return [
    timeChart("CPU per transform over time", 170, axis, bands(series, scale)),
    legend(series.map(({ name, paint }) => [name, paint])),
  ];
}

function laneChart() {
  const traced = timeline.lanes.some((lane) => lane.batches.length);
  const sampled = timeline.lanes.some((lane) => lane.states.flat().some(Boolean));
  const pitch = 8 + (sampled ? 20 : 6) + (traced ? 8 : 0);
  const marks = timeline.lanes.map((lane, index) => {
    const top = index * pitch;
    const series = lane.states.map((values, state) => ({ values, name: STATES[state][0], paint: STATES[state][1] }));
    const batch = ([start, length]) => svg("rect", {
      x: atTime(start), y: top + (sampled ? 22 : 6), height: 6, fill: COLOURS[0],
      width: Math.max(0.6, atTime(start + length) - atTime(start) - 1),
    }, svg("title", {}, duration(length)));
    const scale = (level) => top + 20 - Math.min(level, 100) / 5;
    return [rowLabel(top + 14, lane.name), sampled && bands(series, scale), lane.batches.map(batch)];
  });
  const keys = [...(sampled ? STATES : []), ...(traced ? [["a batch: made by a worker, awaited by the trainer", COLOURS[0]]] : [])];
  const more = timeline.lanes_left_out;
  return [
    timeChart("What the trainer and each worker did over time", pitch * timeline.lanes.length, marks),
    legend(keys),
    more > 0 && html("p", { class: "note" }, `${more} more are left out; --rank or --process selects them.`),
  ];
}

function gpuChart() {
  const states = [["running kernels", STATES[0][1]], ["idle", STATES[2][1]]];
  const marks = timeline.gpus.map(([name, shares], index) => {
    const series = shares.map((values, state) => ({ values, name: states[state][0], paint: states[state][1] }));
    return [rowLabel(28 * index + 14, name), bands(series, (level) => 28 * index + 20 - Math.min(level, 100) / 5)];
  });
  return [timeChart("How busy each GPU was over time", 28 * marks.length, marks), legend(states)];
}

function batchChart() {
  const [scale, axis] = valueAxis(150, Math.max(...timeline.batches.flatMap((batch) => batch.slice(1))), duration);
  const dots = (column, paint) => timeline.batches.filter((batch) => batch[column] !== null).map((batch) =>
    svg("circle", { cx: atTime(batch[0]), cy: scale(batch[column]), r: 2.5, fill: paint, opacity: 0.8 },
      svg("title", {}, duration(batch[column]))));
  return [
    html("h3", {}, "Each batch"),
    timeChart("The time to make and to wait for each batch", 150, axis, dots(1, COLOURS[0]), dots(2, COLOURS[3])),
    legend([["time to make it", COLOURS[0]], ["the trainer's wait for it", COLOURS[3]]]),
  ];
}

function callChart() {
  const logs = timeline.calls.flatMap(([, times]) => times).map((time) => Math.log10(Math.max(time, 1e-7)));
  const [low, high] = [Math.floor(Math.min(...logs)), Math.floor(Math.max(...logs)) + 1];
  const x = (time) => LEFT + (PLOT * (Math.log10(Math.max(time, 1e-7)) - low)) / (high - low);
  const ticks = Array.from({ length: high - low + 1 }, (_, n) => [x(10 ** (low + n)), duration(10 ** (low + n))])
    .filter((_, n) => n % Math.ceil((50 * (high - low)) / PLOT) === 0);
  const marks = timeline.calls.map(([name, [least, median, p90, p99, most]], index) => {
    const y = 20 * index + 9;
    const stretch = (from, to, size, paint) =>
      svg("rect", { x: x(from), width: Math.max(2, x(to) - x(from)), y: y - size / 2, height: size, fill: paint });
    return [
      rowLabel(y + 4, name), stretch(least, most, 1.5, GREYS["[model]"]),
      stretch(median, p99, 10, COLOURS[1]), stretch(median, p90, 10, COLOURS[0]),
    ];
  });
  return [
    html("h3", {}, "The length of one call"),
    chart("The spread of each step's calls", 20 * marks.length, ticks, marks),
    legend([["shortest to longest", GREYS["[model]"]], ["median to P90", COLOURS[0]], ["P90 to P99", COLOURS[1]]]),
  ];
}

function memoryChart() {
  const most = Math.max(...timeline.memory.flatMap(([, points]) => points.map(([, level]) => level)));
  const [scale, axis] = valueAxis(170, most, (level) => brief(level / 2 ** 20) + " MiB", 2 ** 20);
  const curves = timeline.memory.map(([name, points], index) => {
    const steps = points.map(([time, level], n) => (n ? `H${atTime(time)}V` : `M${atTime(time)},`) + scale(level));
    const look = { fill: "none", stroke: colour(name, index), "stroke-width": 2 };
    return svg("path", { d: steps.join("") + "h2", ...look }, svg("title", {}, name));
  });
  return [
    timeChart("Memory over time", 170, axis, curves),
    legend(timeline.memory.map(([name], index) => [name, colour(name, index)])),
  ];
}
