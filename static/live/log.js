// The log viewer. The page holds one unbroken stretch of the log, which grows at either end as it is scrolled.

const MOST_ROWS = 4000;
const NEAR_PIXELS = 600;
const log = document.getElementById("log");
const [search, found, errorButton] = ["search", "found", "error"].map((name) => document.getElementById(`log-${name}`));
// `end` is where the next part starts. A line that has not ended yet lies there, and is replaced.
let { start, end, isLast } = read(log);
let marked = 0;
let matches = null;
let jumps = 0;
let isLoading = false;

function read(part) {
  const { start, end, note } = part.dataset;
  return { start: +start, end: +end, note, isLast: "last" in part.dataset, rows: [...part.children] };
}

function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content.firstElementChild;
}

const offsetOf = (row) => +row.dataset.at;
const isSelected = (element) => !getSelection().isCollapsed && getSelection().containsNode(element, true);
const pixelsBelow = () => log.scrollHeight - log.scrollTop - log.clientHeight;
const isFollowing = () => isLast && pixelsBelow() < 24 && !isSelected(log);

async function ask(query) {
  const url = `${log.dataset.url}?${new URLSearchParams(query)}`;
  const response = await fetch(url, { headers: { "HX-Request": "true" } }).catch(() => null);
  if (response?.ok && !response.headers.has("HX-Redirect")) return response;
  const isLong = response?.status === 400 && query.find?.length > 500;
  found.textContent = isLong ? "Search for 500 characters at most." : "The log could not be read. Reload the page.";
}

async function fetchPart(query) {
  const response = await ask(query);
  return response && read(parse(await response.text()));
}

function decorate() {
  log.style.setProperty("--digits", Math.max((log.lastElementChild?.id.length ?? 0) - 1, 3));
  log.querySelector(".marked")?.classList.remove("marked");
  const row = document.getElementById(`L${marked}`);
  row?.classList.add("marked");
  CSS.highlights?.set("found", new Highlight(...(row && matches?.find ? rangesOf(matches.find, row) : [])));
}

function rangesOf(words, row) {
  const walker = document.createTreeWalker(row, NodeFilter.SHOW_TEXT);
  const pattern = new RegExp(words.replace(/[^\w\s]/g, "\\$&"), "gi");
  const ranges = [];
  for (let node; (node = walker.nextNode()); ) {
    for (const { index, 0: text } of node.data.matchAll(pattern)) {
      ranges.push(new StaticRange({ startContainer: node, startOffset: index, endContainer: node, endOffset: index + text.length }));
    }
  }
  return ranges;
}

function replace(part) {
  ({ start, end, isLast } = part);
  log.replaceChildren(...part.rows);
  decorate();
}

// Makes a change above what is shown, without moving that.
function inPlace(change) {
  const below = pixelsBelow();
  change();
  log.scrollTop += pixelsBelow() - below;
}

// The rows beyond MOST_ROWS at one end, unless they are selected or in sight.
function excess(rows, isFar) {
  const extra = rows.slice(MOST_ROWS);
  return extra.length && isFar(extra[0]) && !isSelected(log) ? extra : [];
}

// Says whether the part joins on to what is here.
function append(part) {
  const first = part.rows.findIndex((row) => offsetOf(row) === end);
  if (first < 0) return part.start <= end && part.end <= end;
  if (log.lastElementChild && offsetOf(log.lastElementChild) === end) {
    // A selection in the unfinished line survives, if that has only grown.
    const [old, fresh] = [log.lastElementChild, part.rows[first]].map((row) => row.lastChild);
    if (!old.children.length && !fresh.children.length && old.firstChild && fresh.textContent.startsWith(old.textContent)) {
      old.firstChild.appendData(fresh.textContent.slice(old.textContent.length));
    } else old.replaceWith(fresh);
  } else log.append(part.rows[first]);
  log.append(...part.rows.slice(first + 1));
  ({ end, isLast } = part);
  const extra = excess([...log.children].reverse(), (row) => row.offsetTop < log.scrollTop - 2 * NEAR_PIXELS);
  if (extra.length) {
    inPlace(() => extra.forEach((row) => row.remove()));
    start = offsetOf(log.firstElementChild);
  }
  decorate();
  return true;
}

function prepend(part) {
  inPlace(() => log.prepend(...part.rows));
  start = part.start;
  const extra = excess([...log.children], (row) => row.offsetTop > log.scrollTop + log.clientHeight + 2 * NEAR_PIXELS);
  if (extra.length) [end, isLast] = [offsetOf(extra[0]), false];
  extra.forEach((row) => row.remove());
  decorate();
}

async function loadNearby() {
  const isEarlier = start > 0 && log.scrollTop < NEAR_PIXELS;
  if (isLoading || !log.checkVisibility() || !(isEarlier || (!isLast && pixelsBelow() < NEAR_PIXELS))) return;
  isLoading = true;
  const edge = () => (isEarlier ? start : end);
  const [asked, heard] = [edge(), log.dataset.end];
  const part = await fetchPart({ [isEarlier ? "before" : "after"]: asked });
  isLoading = false;
  if (part && asked === edge()) {
    if (isEarlier) prepend(part);
    else if (append(part)) isLast = part.isLast && heard === log.dataset.end; // more may have come meanwhile
  }
  if (part) loadNearby();
}

// With no line, to the end.
async function jump(line) {
  const mine = ++jumps;
  const row = () => document.getElementById(`L${line}`);
  log.closest("details")?.setAttribute("open", "");
  if (line ? !row() : !isLast) {
    const part = await fetchPart(line ? { line } : {});
    if (!part || mine !== jumps) return;
    replace(part);
  }
  if (line && !row()) found.textContent = `The log has no line ${line}.`;
  log.scrollTop = row() ? row().offsetTop - log.clientHeight / 3 : log.scrollHeight;
  log.parentElement.scrollIntoView({ block: "nearest" });
  loadNearby();
}

function mark(line) {
  marked = line;
  history.replaceState(null, "", `#L${line}`);
  decorate();
}

function markAndJump(line) {
  mark(line);
  jump(line);
}

// Moves among the lines that a query finds. At the last one it asks for more, since the log may have grown.
async function step(query, by) {
  const key = JSON.stringify(query);
  if (matches?.key !== key) matches = { ...query, key, lines: [], at: by > 0 ? -1 : 0, more: true };
  const mine = matches;
  if (mine.isBusy) return;
  if (!mine.lines.length || mine.at + by >= mine.lines.length) {
    mine.isBusy = true;
    found.textContent = "Searching…";
    const answer = await (await ask({ ...query, line: mine.lines.at(-1) ?? 0 }))?.json();
    mine.isBusy = false;
    if (!answer || mine !== matches) return;
    mine.lines.push(...answer.lines);
    mine.more = answer.more;
  }
  const count = mine.lines.length;
  errorButton.textContent = count && !query.find ? "Next error" : "First error";
  if (!count) return (found.textContent = query.find ? "No line has that." : "No line looks like an error.");
  mine.at = (mine.at + by + count) % count;
  found.textContent = `${mine.at + 1} of ${count}${mine.more ? " or more" : ""}`;
  markAndJump(mine.lines[mine.at]);
}

function followLink() {
  const line = /^#L([1-9]\d{0,14})$/.exec(location.hash);
  if (line) markAndJump(+line[1]);
  return line;
}

// The stream brings the newest part. `data-end` tells it where to resume.
log.addEventListener("live:log", ({ detail }) => {
  const element = parse(detail);
  const part = read(element);
  const follows = isFollowing();
  Object.assign(log.dataset, { end: part.end, note: part.note });
  log.toggleAttribute("data-ended", "ended" in element.dataset);
  const isFull = !follows && log.children.length > MOST_ROWS;
  if (isFull || !append(part)) {
    if (follows) replace(part);
    else isLast = false;
  }
  if (follows) log.scrollTop = log.scrollHeight;
  loadNearby();
});

log.addEventListener("scroll", loadNearby);
log.closest("details")?.addEventListener("toggle", () => marked || (log.scrollTop = log.scrollHeight));
log.addEventListener("click", (event) => {
  if (!event.target.matches(".line > a") || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  mark(+event.target.dataset.text);
});
log.addEventListener("keydown", (event) => {
  if (event.key !== "Home" && event.key !== "End") return;
  event.preventDefault();
  jump(event.key === "Home" ? 1 : 0);
});
search.addEventListener("submit", (event) => {
  event.preventDefault();
  if (search.words.value) step({ find: search.words.value }, +(event.submitter?.value ?? 1));
});
document.getElementById("log-line").addEventListener("submit", (event) => {
  event.preventDefault();
  found.textContent = "";
  markAndJump(event.target.line.valueAsNumber);
});
errorButton.addEventListener("click", () => step({ errors: 1 }, 1));
document.getElementById("log-top").addEventListener("click", () => jump(log.firstElementChild ? 1 : 0));
document.getElementById("log-bottom").addEventListener("click", () => jump(0));
addEventListener("hashchange", followLink);

if (innerWidth < 600) document.getElementById("log-times").checked = false;
decorate();
if (!followLink()) log.scrollTop = log.scrollHeight;
loadNearby();
