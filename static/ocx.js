// Keeps live pages calm: an update never takes away focus, a selection or a scroll position.
"use strict";

const LOG_CHARACTERS = 300000;
const log = document.getElementById("log");
let following = true;
let opened = [];

function holdsSelection(element) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(element, true);
}

function trimLog() {
  let excess = log.textContent.length - LOG_CHARACTERS;
  if (excess <= 0 || holdsSelection(log)) return;
  while (excess > 0 && log.children.length > 2) {
    excess -= log.firstChild.textContent.length;
    log.firstChild.remove();
  }
  const note = document.createElement("span");
  note.className = "aside";
  note.textContent = "Earlier output is left out. Download the log to read it.";
  log.prepend(note);
}

if (log) log.scrollTop = log.scrollHeight;

// In a crowd the server says how long each poller should stay away. A panel can wait longer beside a live log,
// and that wait ends with the log.
const awayUntil = new Map();
const pollerOf = ({ elt, headers }) => `${elt.id} ${headers["X-Can-Wait"]}`;
let logIsLive = false;

document.addEventListener("htmx:beforeOnLoad", ({ detail }) => {
  awayUntil.set(pollerOf(detail.requestConfig), performance.now() + 1000 * detail.xhr.getResponseHeader("X-Wait"));
  if (detail.elt.id === "log-end") logIsLive = detail.xhr.getResponseHeader("X-State") === "running";
});

document.addEventListener("htmx:configRequest", (event) => {
  const { detail } = event;
  if (detail.elt.id === "live" && logIsLive) detail.headers["X-Can-Wait"] = "1";
  if (detail.elt.id && performance.now() < awayUntil.get(pollerOf(detail))) event.preventDefault();
  if (detail.elt.dataset.version) detail.headers["X-Version"] = detail.elt.dataset.version;
});

document.addEventListener("htmx:beforeOnLoad", (event) => {
  // htmx gives focus back to an element with an id. Anything else waits for the next poll.
  const { target, elt } = event.detail;
  if (elt.closest(".diff")) return;
  const focused = document.activeElement;
  const pressed = target.querySelector("a:active, button:active");
  const scrolledBack = [...target.querySelectorAll(".tail")].some((tail) => tail.scrollTop < 0);
  if (pressed || scrolledBack || holdsSelection(target) || (target.contains(focused) && !focused.id)) event.preventDefault();
});

document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  if (!detail.shouldSwap) return;
  const version = detail.xhr.getResponseHeader("X-Version");
  if (version) detail.target.dataset.version = version;
  opened = [...detail.target.querySelectorAll("details[id][open]")].map((each) => each.id);
  if (detail.target.id === "log-end") following = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
});

document.addEventListener("htmx:afterSwap", ({ detail }) => {
  for (const id of opened) document.getElementById(id)?.setAttribute("open", "");
  for (const notice of document.querySelectorAll("[data-shown]")) {
    notice.hidden = document.getElementById(notice.dataset.shown).dataset.state === notice.dataset.state;
  }
  if (detail.target.id !== "log-end" || !following) return;
  trimLog();
  if (!holdsSelection(log)) log.scrollTop = log.scrollHeight;
});

document.addEventListener("htmx:afterRequest", ({ detail }) => {
  document.getElementById("offline").hidden = detail.xhr.status > 0 && detail.xhr.status < 500;
});

document.addEventListener("click", ({ target }) => {
  if (target.id === "to-log") document.getElementById("raw-log").open = true;
});

// A double click on Run must not ask twice.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method === "post" && Date.now() - (form.dataset.sent || 0) < 2000) event.preventDefault();
  else form.dataset.sent = Date.now();
});

// Reloading the answer to a form must not send it again.
if (document.querySelector("[data-answered]")) history.replaceState(null, "", location.href);
