// Tables that can be searched and sorted. Long ones are drawn a page at a time.

const collator = new Intl.Collator("en", { numeric: true });
// In characters: the most that a name claims before it wraps, and the widths of a phone and of a sheet of paper.
const [NAME, PHONE, PAPER] = [28, 44, 95];

function textOf(cell) {
  return cell?.is === "Pick" ? textOf(cell.cell) : String(cell?.text ?? cell ?? "-");
}

function cellContent(cell) {
  if (cell?.is === "Pick") return html("span", { class: "pick" }, pickBox(cell), html("span", {}, cellContent(cell.cell)));
  if (cell?.is === "Link") return [link(cell), cell.beneath && html("small", {}, isolated(cell.beneath))];
  if (cell?.is === "Score") return score(cell);
  if (cell?.is === "Badge") return badge(cell);
  if (cell?.is === "Meter") return html("span", { class: "meter", "--share": cell.share }, cell.text);
  return isolated(textOf(cell));
}

// Cells with no figure come last, whichever way the rest go.
function sortedRows(rows, column, sign, numeric) {
  if (!numeric) return [...rows].sort((a, b) => sign * collator.compare(textOf(a[column]), textOf(b[column])));
  const keyed = rows.map((row) => [parseFloat(textOf(row[column]).replace(/,(?=\d)|^[[<*~]/g, "")), row]);
  keyed.sort(([a], [b]) => Number.isNaN(a) - Number.isNaN(b) || sign * (a - b) || 0);
  return keyed.map(([, row]) => row);
}

function matchingRows(rows, query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return rows.filter((row) => {
    const text = row.map((cell) => `${textOf(cell)} ${cell?.beneath ?? ""}`).join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
}

// The table's element. `order` is a column's name, after "+" to go up or "-" to go down.
function tableFrame({ columns, rows, figures = [] }, key, order, sortBy) {
  const numeric = columns.map((name, column) => column > 0 && figures.includes(name));
  const sample = rows.slice(0, 200);
  const longest = columns.map((_, column) => Math.max(0, ...sample.map((row) => textOf(row[column]).length + 4 * (row[column]?.is === "Pick"))));
  const widths = longest.map((length, column) => (numeric[column] ? Math.max(length, 7) : Math.min(length, NAME)));
  const width = widths.reduce((sum, length) => sum + length + 2, 0);
  const classOf = (column) => numeric[column] && "figure";
  const heads = columns.map((name, column) => {
    const sorted = order.slice(1) === name && (order[0] === "-" ? "descending" : "ascending");
    const onclick = () => sortBy(`${sorted === "ascending" ? "-" : "+"}${name}`);
    const button = html("button", { onclick, "data-key": `${key}.${column}` }, isolated(name.replace(/ (?=[↑↓]$)/, "\u00a0")));
    return html("th", { scope: "col", class: classOf(column), "aria-sort": sorted || "none", "--chars": widths[column] }, button);
  });
  const cell = (content, column) => html("td", { class: classOf(column), "data-column": columns[column] }, cellContent(content));
  return (shown) => {
    const body = html("tbody", {}, shown.map((row) => html("tr", {}, row.map(cell))));
    const size = [columns.length < 4 && width < PAPER && "few", width > PHONE && "wide", width > PAPER && columns.length > 6 && "wider"].filter(Boolean).join(" ");
    return html("table", { class: size }, html("thead", {}, html("tr", {}, heads)), body);
  };
}

function searchBox(noun, name, changed) {
  const label = `Search ${noun}`.trim();
  const oninput = (event) => {
    choose({ [name]: event.target.value });
    changed();
  };
  return html("input", { type: "search", placeholder: label, "aria-label": label, value: chosen(name), "data-key": name, oninput });
}

// The button goes with the last rows, so the count beside it takes the focus.
function moreRows(key, shown, total, found, showMore) {
  const text = shown < total ? `${shown.toLocaleString("en")} of ${total.toLocaleString("en")} shown` : "";
  const more = shown < found;
  const count = html("span", { role: "status", tabindex: "-1", "data-key": !more && `${key}.more` }, text);
  return [count, more && html("button", { class: "plain", "data-key": `${key}.more`, onclick: showMore }, "Show more")];
}

function table(block, key) {
  const { columns, rows, figures = [], search } = block;
  if (!rows.length) return null;
  const step = search ? 100 : 25;
  const first = search || columns.length > 5 ? step : rows.length > 10 ? 6 : 10;
  const [frame, tools] = [html("div", { class: "scroll" }), html("span", { class: "count" })];
  const change = (name, value) => {
    choose({ [`${key}.${name}`]: value });
    keepingFocus(draw);
  };

  function draw() {
    const [order, limit] = [chosen(`${key}.sort`), Number(chosen(`${key}.rows`)) || first];
    const column = columns.indexOf(order.slice(1));
    let found = matchingRows(rows, chosen(`${key}.search`));
    if (order && column >= 0) {
      found = sortedRows(found, column, order[0] === "-" ? -1 : 1, column > 0 && figures.includes(columns[column]));
    }
    const shown = found.slice(0, limit);
    frame.replaceChildren(tableFrame(block, key, order, (to) => change("sort", to))(shown));
    const more = moreRows(key, shown.length, rows.length, found.length, () => change("rows", limit * 2 + step));
    tools.replaceChildren(...more.filter(Boolean));
  }

  draw();
  const box = searchBox(search ?? "", `${key}.search`, draw);
  return html("div", {}, search && box, frame, html("div", { class: "tools" }, !search && rows.length > 10 && box, tools));
}

// A table too long to send, which the server searches, sorts and cuts.
function listing({ table: block, total, shown = block.rows.length, next, sorts = true }, key) {
  const change = (name, value) => {
    choose({ [name]: value });
    show();
  };
  const [own, order] = [`${key}.sort`, chosen(sorts ? "sort" : `${key}.sort`)];
  const column = order && !sorts ? block.columns.indexOf(order.slice(1)) : -1;
  const rows = column < 0 ? block.rows : sortedRows(block.rows, column, order[0] === "-" ? -1 : 1, block.figures?.includes(order.slice(1)));
  const frame = tableFrame(block, key, order, (to) => change(sorts ? "sort" : own, to))(rows);
  const more = moreRows(key, shown, total, next ? total : 0, () => change("rows", next));
  return html(
    "div",
    {},
    block.search && searchBox(block.search, "search", showSoon),
    rows.length ? html("div", { class: "scroll" }, frame) : !total && html("p", { class: "text" }, "There are none."),
    html("div", { class: "tools" }, html("span", { class: "count" }, more)),
  );
}
