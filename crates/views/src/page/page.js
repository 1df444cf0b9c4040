// Puts the page together.

function setUpTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const adopt = () => (root.dataset.theme = system.matches ? "dark" : "light");
  system.addEventListener("change", adopt);
  byId("theme").addEventListener("click", () => (root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark"));
  adopt();
}

// Charts are drawn at the size at which they are shown, so that their text keeps its size.
function drawCharts() {
  if (!fitCharts(document.querySelector("#verdict .charts").clientWidth)) return;
  for (const charts of document.querySelectorAll(".charts")) charts.replaceChildren();
  if (slices.trainer.length) reveal("verdict", lossChart());
  if (timeline.usage.length) reveal("usage", usageChart());
  if (timeline.gpus.length) reveal("threads", gpuChart());
  if (timeline.lanes.length) reveal("threads", laneChart());
  if (timeline.batches.length) reveal("batches", batchChart());
  if (timeline.calls.length) reveal("batches", callChart());
  if (timeline.memory.length) reveal("memory", memoryChart());
}

setUpTheme();
setUpTable(pick);
setUpRange();
if (data.graphs.length) setUpFocus();
if (data.what_if) reveal("what-if", html("h2", {}, "What if"), whatIfPanel(data.what_if));
drawCharts();
addEventListener("resize", drawCharts);
// The page may have been laid out before it had a scroll bar.
requestAnimationFrame(drawCharts);
if (pickedRow() && data.graphs.length) byId("focus").scrollIntoView();
document.body.dataset.ready = "true";
