// A review that is being written: its comments under their lines, and the form that sends them all at once.
import { codeOf, files, onChange, placeOf, put, reveal, rowOf, select } from "./lines.js";
import { forget, keep, kept, send } from "./forms.js";

const form = document.getElementById("review-form");
const panel = form.closest("details");
const drafts = new Map();
const make = (id) => document.getElementById(id).content.firstElementChild.cloneNode(true);
const shownFor = (side) => (side === "old" ? files.dataset.base : files.dataset.checkin);
const isEmpty = ({ text, suggestion, code }) => !text.trim() && (suggestion ?? code) === code;

class Draft {
  // `saved` names the line where it was written. `place` is that line in this diff, or null if it has changed.
  constructor(id, saved, place) {
    Object.assign(this, { id, saved, place, box: make("draft") });
    const { text, suggestion } = this.box.elements;
    [text.value, suggestion.value] = [saved.text, saved.suggestion ?? saved.code];
    this.box.addEventListener("input", () => this.save(this.saved.suggestion !== undefined));
    this.box.addEventListener("submit", (event) => event.preventDefault() ?? this.finish());
    this.box.addEventListener("keydown", ({ key }) => key === "Escape" && this.finish());
    this.box.addEventListener("click", ({ target }) => this[target.dataset.does]?.());
    drafts.set(id, this);
    this.show(false);
  }

  show(editing) {
    const { box, saved } = this;
    const suggests = saved.suggestion !== undefined;
    box.querySelector(".editing").hidden = !editing;
    box.querySelector(".written").hidden = editing;
    box.querySelector(".written .lines").textContent = saved.text;
    Object.assign(box.querySelector(".written pre"), { hidden: !suggests, textContent: saved.suggestion });
    box.elements.suggestion.parentElement.hidden = !suggests;
    Object.assign(box.querySelector("[data-does=suggest]"), { hidden: saved.side === "old", ariaPressed: suggests });
    if (this.place) put(box, this.place);
  }

  save(suggests) {
    const { text, suggestion } = this.box.elements;
    Object.assign(this.saved, { text: text.value, suggestion: suggests ? suggestion.value : undefined });
    keep(this.id, isEmpty(this.saved) ? null : this.saved);
    list();
  }

  edit() {
    this.show(true);
    this.box.elements.text.focus();
  }

  suggest() {
    this.save(this.saved.suggestion === undefined);
    this.show(true);
    this.box.elements.suggestion.focus();
  }

  finish() {
    const row = rowOf(this.box.parentElement);
    if (isEmpty(this.saved)) this.discard();
    else this.show(false);
    if (row) select(row);
  }

  discard() {
    keep(this.id, null);
    drafts.delete(this.id);
    this.box.remove();
    list();
  }
}

const written = () => [...drafts.values()].filter((each) => !isEmpty(each.saved));

function dropEmpty() {
  for (const draft of drafts.values()) if (isEmpty(draft.saved)) draft.discard();
}

function list() {
  const items = written().map((draft) => {
    const item = make("listed-draft");
    const { file, line } = draft.place ?? draft.saved;
    item.querySelector("code").textContent = `${file}:${line}`;
    item.querySelector(".words").textContent = draft.saved.text || draft.saved.suggestion;
    item.querySelector(".changed").hidden = Boolean(draft.place);
    item.querySelector(".small").onclick = () => draft.discard();
    item.querySelector(".link").onclick = () => draft.box.isConnected && ((panel.open = false), reveal(draft.box));
    return item;
  });
  form.querySelector("ul").replaceChildren(...items);
  const count = `${items.length} draft comment${items.length === 1 ? "" : "s"}`;
  document.getElementById("draft-count").textContent = items.length ? count : "Click a line to comment on it.";
}

function begin(row) {
  const place = row && placeOf(row);
  if (!place) return;
  dropEmpty();
  const saved = { ...place, checkin: shownFor(place.side), code: codeOf(row), text: "" };
  const earlier = [...drafts.values()].find((each) => each.box.parentElement === row);
  (earlier ?? new Draft(`draft ${Date.now()}`, saved, place)).edit();
}

// One that was written on an earlier check-in follows its line. Without an answer it counts as outdated.
async function placeNow({ file, line, side, checkin }) {
  if (checkin === shownFor(side)) return { file, line, side };
  const query = new URLSearchParams({ file, line, old: checkin, new: shownFor(side) });
  const found = await fetch(`${form.dataset.follow}?${query}`).then((answer) => answer.json()).catch(() => null);
  return found && { ...found, side };
}

async function load() {
  const saved = [...kept()].filter(([id]) => id.startsWith("draft "));
  const places = await Promise.all(saved.map(([, each]) => placeNow(each)));
  for (const draft of drafts.values()) draft.box.remove();
  drafts.clear();
  saved.forEach(([id, each], index) => new Draft(id, each, places[index]));
  list();
}

let loaded = load();
addEventListener("storage", ({ key }) => key?.includes("\ndraft ") && (loaded = loaded.then(load))); // from another tab
onChange(() => drafts.forEach((draft) => draft.place && put(draft.box, draft.place)));
files.classList.add("reviewing");

files.addEventListener("click", ({ target }) => getSelection().isCollapsed && begin(rowOf(target)));
files.addEventListener("dblclick", ({ target }) => rowOf(target) && dropEmpty()); // it selects a word
files.addEventListener("keydown", (event) => {
  if (!["Enter", "c"].includes(event.key) || event.ctrlKey || event.metaKey || !rowOf(event.target)) return;
  event.preventDefault();
  begin(event.target);
});
panel.addEventListener("keydown", ({ key }) => {
  if (key !== "Escape") return;
  panel.open = false;
  panel.querySelector("summary").focus();
});

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  await loaded;
  const all = written();
  const comments = all.map(({ saved: { file, line, code, text, suggestion }, place }) => ({
    ...(place ?? { file, line, outdated: code }),
    text,
    suggestion: suggestion === code ? undefined : suggestion,
  }));
  form.elements.comments.value = JSON.stringify(comments);
  if (!(await send(form))) return;
  all.forEach((draft) => draft.discard());
  forget(form);
  location.assign(form.dataset.then);
});
