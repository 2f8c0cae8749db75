// The lines of a change's diff: finding one, putting something under it, and moving among them with the keyboard.

export const files = document.getElementById("files");
const ROWS = ":is(.same, .plus, .minus):not(.under-line *)";
// A diff since a review numbers its old side in another check-in than comments do.
const hasOldSide = !("since" in files.dataset);
let wanted = null;

const pathOf = (file, side) => (side === "old" && file.dataset.oldPath) || file.dataset.path;

export function fileAt({ file, side }) {
  if (side === "old" && !hasOldSide) return null;
  return [...files.querySelector(".diff").children].find((each) => pathOf(each, side) === file);
}

function rowAt(place) {
  const number = `[data-number="${Number(place.line)}"]:nth-child(${place.side === "old" ? 1 : 2})`;
  return fileAt(place)?.querySelector(`${ROWS} > ${number}`)?.parentElement;
}

export const rowOf = (element) => (element.closest(".under-line") ? null : element.closest(ROWS));

export function placeOf(row) {
  const file = row.closest(".diff > details");
  const [old, now] = [...row.children].map((each) => each.dataset.number);
  const side = now ? "new" : "old";
  if ("binary" in file.dataset || (side === "old" && !hasOldSide)) return null;
  return { file: pathOf(file, side), line: Number(now || old), side };
}

// The line as the file has it: without its sign, and with the characters that the page spells out.
export function codeOf(row) {
  const code = row.querySelector("code").cloneNode(true);
  for (const box of code.querySelectorAll(".code")) {
    box.replaceWith(box.textContent.startsWith("U+") ? String.fromCodePoint(`0x${box.textContent.slice(2)}`) : "");
  }
  return code.textContent.slice(1);
}

// Under its line, or at the end of its file while that line is not shown.
export function put(element, place) {
  const parent = rowAt(place) ?? fileAt(place);
  if (parent && element.parentElement !== parent) parent.append(element);
}

export function reveal(element) {
  const file = element.closest(".diff > details");
  file.open = true;
  element.scrollIntoView({ block: "center" });
  element.querySelector("summary, textarea:not([hidden] *), button:not([hidden] *)").focus({ preventScroll: true });
  wanted = file.querySelector(".later") && element;
}

// `draw` runs now, and after each part of the page has been fetched.
export function onChange(draw) {
  document.addEventListener("htmx:afterSettle", draw);
  draw();
}

export function select(row) {
  files.querySelector(".selected")?.classList.remove("selected");
  row.classList.add("selected");
  row.tabIndex = -1;
  row.focus({ preventScroll: true });
  row.scrollIntoView({ block: "nearest" });
}

onChange(() => {
  for (const lines of files.querySelectorAll(".diff > details > .diff-lines:not([tabindex])")) {
    Object.assign(lines, { tabIndex: 0, role: "group", ariaLabel: `Lines of ${lines.parentElement.dataset.path}` });
  }
  // Files that arrive above it would push it out of sight.
  if (wanted) requestAnimationFrame(() => wanted?.isConnected && reveal(wanted));
});

files.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 }[event.key];
  const { target } = event;
  if (!step || event.ctrlKey || event.metaKey || event.altKey || !target.matches(`.diff-lines, ${ROWS}`)) return;
  event.preventDefault();
  const rows = [...files.querySelectorAll(`.diff > details[open] ${ROWS}`)];
  const row = rows.includes(target) ? rows[rows.indexOf(target) + step] : target.querySelector(ROWS);
  if (row) select(row);
});
