const collator = new Intl.Collator(undefined, { numeric: true });

for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const body = heading.closest("table").tBodies[0];
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const compare = (a, b) =>
      "value" in a.dataset ? a.dataset.value - b.dataset.value : collator.compare(a.textContent, b.textContent);
    const column = heading.cellIndex;
    body.append(...[...body.rows].sort((a, b) => sign * compare(a.cells[column], b.cells[column])));
  });
}

for (const input of document.querySelectorAll("input[data-filters]")) {
  input.addEventListener("input", () => {
    const wanted = input.value.toLowerCase();
    for (const item of input.closest("section").querySelectorAll(input.dataset.filters)) {
      item.hidden = ![...item.querySelectorAll(".name")].some((name) => name.textContent.toLowerCase().includes(wanted));
    }
  });
}

const cellList = document.querySelector("#documents select");

function showCell(cell) {
  cellList.value = cell;
  for (const item of document.querySelectorAll("[data-cell]")) {
    item.classList.toggle("elsewhere", cell !== "" && item.dataset.cell !== cell);
  }
}

if (cellList) {
  const { labels, cells } = figures.confusion;
  const listed = Object.groupBy(document.querySelectorAll("[data-cell]"), (item) => item.dataset.cell);
  for (const [row, column, found] of cells.toSorted((a, b) => b[2] - a[2])) {
    const [shown, names] = [listed[[row, column]], [row, column].map((at) => labels[at] ?? "(other labels)")];
    if (shown) cellList.add(new Option(`${names.join(" → ")}: ${shown.length} of ${documents(found)}`, [row, column]));
  }
  cellList.addEventListener("change", () => showCell(cellList.value));
  document.getElementById("confusion").on("plotly_click", ({ points: [{ x, y }] }) => {
    if (!listed[[y, x]]) return;
    const search = document.querySelector("#documents input");
    search.value = "";
    search.dispatchEvent(new Event("input"));
    showCell(`${y},${x}`);
    cellList.closest("section").scrollIntoView();
    cellList.focus();
  });
}
