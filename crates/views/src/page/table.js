// The table of rows: sorting, picking, and its figures for a chosen range.

const table = byId("rows");
const lines = [...table.querySelectorAll("tr[data-row]")];

function sortRows() {
  const head = table.querySelector("[aria-sort]");
  const column = head?.cellIndex ?? 2;
  const sign = head?.getAttribute("aria-sort") === "ascending" ? 1 : -1;
  const compare = (a, b) => (column === 0 ? a.textContent.localeCompare(b.textContent) : a.dataset.value - b.dataset.value);
  for (const body of table.querySelectorAll(".sortable")) {
    body.append(...[...body.rows].sort((a, b) => sign * compare(a.cells[column], b.cells[column])));
  }
}

function sortBy(head) {
  const [usual, other] = head.cellIndex === 0 ? ["ascending", "descending"] : ["descending", "ascending"];
  const order = head.getAttribute("aria-sort") === usual ? other : usual;
  for (const each of head.parentNode.cells) each.removeAttribute("aria-sort");
  head.setAttribute("aria-sort", order);
  sortRows();
}

// Only weights and shares are known for a range. The other columns are hidden meanwhile.
function showRows() {
  const range = chosenRange();
  if (!range && !table.classList.contains("ranged")) return;
  table.classList.toggle("ranged", Boolean(range));
  const over = range ?? [0, lastEdge];
  const [total, preprocessing] = [sumOver(slices.total, over), sumOver(slices.preprocessing, over)];
  const weights = slices.rows.map((pairs) => sumSparse(pairs, over));
  const most = Math.max(1, ...weights.filter((_, at) => data.rows[at].preprocessing === data.rows[0].preprocessing));
  for (const line of table.querySelectorAll("tr[data-row], tr[data-sum]")) {
    const row = data.rows[line.dataset.row];
    const value = row ? weights[line.dataset.row] : line.dataset.sum === "Total" ? total : preprocessing;
    const figures = { value, share: value / (total || 1), part: row?.preprocessing ? value / (preprocessing || 1) : null };
    for (const cell of line.querySelectorAll("[data-figure]")) {
      const figure = figures[cell.dataset.figure];
      cell.whole ??= [cell.textContent, cell.dataset.value];
      const text = figure === null ? "" : cell.dataset.figure === "value" ? amount(data.unit, figure) : percent(figure);
      [cell.textContent, cell.dataset.value] = range ? [text, figure ?? 0] : cell.whole;
    }
    if (row?.preprocessing === data.rows[0].preprocessing) line.querySelector(".bar i").style.width = percent(value / most);
  }
  sortRows();
}

function setUpTable(pick) {
  fill(table, {
    click: (event) => {
      const [line, head] = [event.target.closest("tr"), event.target.closest("thead th")];
      if (head?.querySelector("button")) sortBy(head);
      else if (line?.dataset.row && line.querySelector("button")) pick(data.rows[line.dataset.row].name);
    },
    keydown: (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      const buttons = [...table.querySelectorAll("tbody button")];
      if (!step || !buttons.includes(event.target)) return;
      buttons[buttons.indexOf(event.target) + step]?.focus();
      event.preventDefault();
    },
  }, []);
  follow(["from", "to"], showRows);
  follow(["transform"], () => {
    for (const line of lines) line.setAttribute("aria-current", data.rows[line.dataset.row].name === state.transform);
  });
}
