const collator = new Intl.Collator("en", { numeric: true });

// A number where the cell has one, null where it is empty, or else its text.
function keyOf(cell) {
  const text = cell.dataset.order ?? cell.textContent;
  if (["", "-", "nan"].includes(text)) return null;
  const number = Number(text.replace(/^(-?)inf$/, "$1Infinity"));
  return Number.isNaN(number) ? text : number;
}

function order(a, b) {
  return typeof a === "number" && typeof b === "number" ? (a > b) - (a < b) : collator.compare(a, b);
}

for (const heading of document.querySelectorAll(".sortable th")) {
  heading.addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.children) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const body = heading.closest("table").tBodies[0];
    const rows = Array.from(body.rows, (row) => [keyOf(row.cells[heading.cellIndex]), row]);
    rows.sort(([a], [b]) => (a === null || b === null ? (a === null) - (b === null) : sign * order(a, b)));
    body.append(...rows.map(([, row]) => row));
  });
}

// In a notebook's frame, a plain link would load the notebook itself.
for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    document.querySelector(link.getAttribute("href")).scrollIntoView();
  });
}
