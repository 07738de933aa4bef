"use strict";

const PAGE_SIZE = 100;
const MOST_BARS = 8;
const FILTERS = ["result", "policy", "namespace"];
const TONES = new Map([
  ["fail", "red"], ["newly refused", "red"], ["warn", "amber"], ["newly audited", "amber"], ["pass", "green"],
  ["newly admitted", "green"], ["error", "violet"], ["cannot tell", "violet"], ["patched differently", "blue"],
]);
// Control codes and marks of writing direction could hide text, or make one name look like another.
const INVISIBLE = /[\u0000-\u0008\u000b-\u001f\u007f-\u009f\u061c\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069]/g;

const byId = (id) => document.getElementById(id);
const toneOf = (result) => TONES.get(result) ?? "grey";
const formatted = (number) => number.toLocaleString("en");
const escaped = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
const visible = (value) => (typeof value === "string" ? value.replace(INVISIBLE, escaped) : value);
const collator = new Intl.Collator("en", { numeric: true });

const data = JSON.parse(byId("data").textContent);
const values = data.values.map(visible);
const findings = data.rows.map((row) => {
  const finding = Object.fromEntries(data.fields.map((field, index) => [field, values[row[index]]]));
  finding.namespace ||= "(cluster)";
  finding.object = `${finding.kind}/${finding.name}`;
  finding.workload ||= finding.object;
  finding.text = Object.values(finding).join("\n").toLowerCase();
  return finding;
});
const results = [...new Set([...data.totals.map(([result]) => result), ...findings.map((each) => each.result)])];
const view = { page: 0, sort: "result", descending: false, matching: [] };

/** Strings among the children become text nodes, so no markup is ever parsed. */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function filterButton(field, value, className, ...children) {
  const button = element("button", className, ...children);
  button.type = "button";
  Object.assign(button.dataset, { field, value });
  button.addEventListener("click", () => {
    byId(field).value = byId(field).value === value ? "" : value;
    refilter();
    // The charts were drawn again, so the keyboard's place goes to this button's successor.
    [...document.querySelectorAll(`[data-field=${field}]`)].find((each) => each.dataset.value === value)?.focus();
  });
  return button;
}

function drawTotals() {
  const found = new Set(findings.map((each) => each.result));
  for (const [result, count] of data.totals) {
    const className = `card total ${toneOf(result)}${count ? "" : " none"}`;
    const parts = [element("strong", "", formatted(count)), result];
    const tile = found.has(result) ? filterButton("result", result, className) : element("div", className);
    tile.append(...parts);
    byId("totals").append(tile);
  }
}

function drawChart(field, counted) {
  const groups = new Map();
  for (const finding of counted) {
    if (!groups.has(finding[field])) groups.set(finding[field], { name: finding[field], total: 0, parts: new Map() });
    const group = groups.get(finding[field]);
    group.total += finding.occurrences;
    group.parts.set(finding.result, (group.parts.get(finding.result) ?? 0) + finding.occurrences);
  }
  const ranked = [...groups.values()].sort((a, b) => b.total - a.total || collator.compare(a.name, b.name));
  const shown = ranked.filter((group, rank) => rank < MOST_BARS || group.name === byId(field).value);
  const bars = shown.map(({ name, total, parts }) => {
    const present = results.filter((result) => parts.has(result));
    const track = element("span", "track");
    for (const result of present) {
      const part = track.appendChild(element("span", toneOf(result)));
      part.style.width = `${(100 * parts.get(result)) / ranked[0].total}%`;
    }
    const label = element("span", "label", name);
    const bar = filterButton(field, name, "bar", label, track, element("span", "number", formatted(total)));
    bar.title = `${name}: ${present.map((result) => `${formatted(parts.get(result))} ${result}`).join(", ")}`;
    bar.setAttribute("aria-label", bar.title);
    return bar;
  });
  const rest = ranked.length - shown.length;
  if (rest || !ranked.length) bars.push(element("p", "faint", rest ? `and ${formatted(rest)} more` : "Nothing found"));
  byId(`chart-${field}`).replaceChildren(...bars);
}

function cell(main, ...details) {
  return element("td", "", main, ...details.filter(Boolean).map((detail) => element("div", "faint", detail)));
}

function rowOf(finding) {
  return element(
    "tr",
    "",
    cell(element("span", `badge ${toneOf(finding.result)}`, finding.result)),
    cell(finding.policy, finding.rule, [finding.severity, finding.category].filter(Boolean).join(" \u00b7 ")),
    cell(finding.namespace),
    cell(finding.workload, finding.object !== finding.workload && finding.object, finding.user && `by ${finding.user}`),
    cell(finding.message),
    element("td", "number", formatted(finding.occurrences)),
  );
}

function turnTo(page) {
  const count = view.matching.length;
  const lastPage = Math.max(0, Math.ceil(count / PAGE_SIZE) - 1);
  view.page = Math.min(Math.max(page, 0), lastPage);
  const first = view.page * PAGE_SIZE;
  const shown = view.matching.slice(first, first + PAGE_SIZE);
  byId("rows").replaceChildren(...shown.map(rowOf));
  const range = `${formatted(first + 1)} to ${formatted(first + shown.length)} of ${formatted(count)}`;
  byId("shown").textContent = count ? range : findings.length ? "No finding matches" : "No findings";
  byId("previous").setAttribute("aria-disabled", view.page === 0);
  byId("next").setAttribute("aria-disabled", view.page === lastPage);
}

function refilter() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const searched = findings.filter((finding) => words.every((word) => finding.text.includes(word)));
  const chosen = FILTERS.map((field) => [field, byId(field).value]).filter(([, value]) => value);
  const matching = (ignored) =>
    searched.filter((finding) => chosen.every(([field, value]) => field === ignored || finding[field] === value));
  // A chart ignores its own filter, so that the other bars stay there to be chosen.
  for (const field of ["policy", "namespace"]) drawChart(field, matching(field));
  for (const button of document.querySelectorAll("[data-field]")) {
    button.setAttribute("aria-pressed", byId(button.dataset.field).value === button.dataset.value);
  }
  view.matching = matching();
  turnTo(0);
}

function sortBy(field, descending) {
  Object.assign(view, { sort: field, descending });
  const distinct = [...new Set(findings.map((finding) => finding[field]))];
  const order = field === "result" ? results : distinct.sort(collator.compare);
  const ranks = new Map(order.map((value, rank) => [value, descending ? -rank : rank]));
  findings.sort((a, b) => ranks.get(a[field]) - ranks.get(b[field]));
  for (const button of document.querySelectorAll("[data-sort]")) {
    const direction = button.dataset.sort !== field ? "none" : descending ? "descending" : "ascending";
    button.parentElement.setAttribute("aria-sort", direction);
  }
  refilter();
}

for (const field of FILTERS) {
  const names = [...new Set(findings.map((finding) => finding[field]))].sort(collator.compare);
  for (const name of names) byId(field).add(new Option(name, name));
  byId(field).addEventListener("change", refilter);
}
for (const button of document.querySelectorAll("[data-sort]")) {
  const field = button.dataset.sort;
  button.addEventListener("click", () => sortBy(field, view.sort === field ? !view.descending : field === "occurrences"));
}
for (const [id, step] of [["previous", -1], ["next", 1]]) {
  byId(id).addEventListener("click", () => {
    turnTo(view.page + step);
    byId("findings").scrollIntoView();
  });
}
byId("search").addEventListener("input", refilter);
byId("clear").addEventListener("click", () => {
  for (const id of ["search", ...FILTERS]) byId(id).value = "";
  refilter();
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, select")) {
    event.preventDefault();
    byId("search").focus();
  }
});
drawTotals();
sortBy("result", false);
