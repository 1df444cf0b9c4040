// The what-if panel. Every answer is looked up in what `feedscope predict` worked out for this recording.

function whatIfPanel({ loader, now, rate, workers, cores, scales, limits, outcomes, refusal }) {
  if (refusal) return html("p", { class: "note" }, "This recording " + refusal + ".");
  const [answer, command] = [html("p", { class: "answer", "aria-live": "polite" }), html("code")];
  const names = [...new Set(scales.filter(Boolean).map(([name]) => name))];

  // A slider over `values`, which starts at the present one.
  const slider = (name, values, present, format, moved = () => {}) => {
    const output = html("output");
    const input = html("input", { type: "range", name, min: 0, max: values.length - 1, value: values.indexOf(present) });
    const it = { input, element: html("label", {}, html("span", { title: name }, name), input, output), value: () => values[input.value] };
    it.draw = () => {
      output.textContent = format(it.value()) + (it.value() === present ? " (now)" : "");
      input.setAttribute("aria-valuetext", output.textContent);
    };
    input.addEventListener("input", () => (moved(it), update()));
    return it;
  };
  const workerCount = slider("Workers", workers, now, String);
  const coreCount = slider("Cores", cores, cores[0], (count) => (count ? brief(count) : "unknown"));
  const restoreOthers = (moved) => steps.forEach((step) => step === moved || (step.input.value = step.input.max));
  const steps = names.map((name) => {
    const factors = scales.filter((scale) => scale?.[0] === name).map(([, factor]) => factor);
    return slider(name, [...factors.reverse(), 1], 1, (factor) => `${100 * factor}%`, restoreOthers);
  });

  function update() {
    [workerCount, coreCount, ...steps].forEach((each) => each.draw());
    const cheaper = steps.findIndex((step) => step.value() !== 1);
    const scale = cheaper < 0 ? 0 : scales.findIndex((it) => it?.[0] === names[cheaper] && it[1] === steps[cheaper].value());
    const [speedup, limit] = outcomes[(scale * cores.length + Number(coreCount.input.value)) * workers.length + Number(workerCount.input.value)];
    const pace = rate ? `, ${brief(rate * speedup)} batches a second` : "";
    answer.textContent = `${speedup.toFixed(2)}× as fast${pace}, limited by ${limits[limit]}.`;
    command.textContent = [
      "feedscope predict DIR --workers " + workerCount.value(),
      coreCount.value() !== cores[0] && "--cores " + coreCount.value(),
      scale > 0 && `--scale '${scales[scale].join("=").replaceAll("'", "'\\''")}'`,
    ].filter(Boolean).join(" ");
  }

  update();
  const group = (title, sliders) => html("div", {}, html("h3", {}, title), sliders.map((each) => each.element));
  return [
    answer,
    html("div", { class: "panels" }, group(loader, [workerCount, coreCount]), steps.length > 0 && group("The cost of one step", steps)),
    html("p", { class: "note" }, command, " gives the range and the assumptions, and can change several steps at once."),
  ];
}
