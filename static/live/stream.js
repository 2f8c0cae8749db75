// A tab's one stream of events, which ocxweb/streams.py describes. A tab that is hidden has none.
import { patch } from "./patch.js";

const SILENT_SECONDS = 40;
const MOST_STREAMS = 4;
const [live, log, offline, paused, ended] = ["live", "log", "offline", "live-paused", "live-ended"].map((id) =>
  document.getElementById(id),
);
const holder = document.body.appendChild(document.createElement("div"));
let [isOpen, failures, timer] = [false, 0, 0];
let [unshown, isPressed] = [null, false];

// Over HTTP/1.1 a browser has six connections to a host, so with six streams no page would load. The newest win.
const isRationed = !/^h[23]/.test(performance.getEntriesByType("navigation")[0]?.nextHopProtocol);
const [tabs, me, newer] = [new BroadcastChannel("streams"), Math.random(), new Set()];

function close() {
  clearTimeout(timer);
  if (isOpen) htmx.swap(holder, "", { swapStyle: "innerHTML" });
  isOpen = false;
}

function open() {
  close();
  if (document.hidden || !paused.hidden || !ended.hidden) return;
  const query = { page: live.dataset.page, version: live.dataset.version };
  if (log && !("ended" in log.dataset)) Object.assign(query, { log: log.dataset.url, offset: log.dataset.end });
  const source = document.createElement("div");
  source.setAttribute("hx-ext", "sse");
  source.setAttribute("sse-connect", `${live.dataset.stream}?${new URLSearchParams(query)}`);
  source.setAttribute("sse-swap", Object.keys(handlers).join());
  htmx.process(holder.appendChild(source));
  isOpen = true;
  timer = setTimeout(reopen, 1000 * SILENT_SECONDS);
}

// The browser's own retry would repeat the first address, whose version and offset are behind by now.
function reopen() {
  close();
  offline.hidden = !failures;
  timer = setTimeout(open, Math.min(200 * 2 ** failures++, 3000) * (0.5 + Math.random()));
}

function show() {
  if (unshown === null || isPressed) return;
  if (patch(live, unshown)) unshown = null;
  htmx.process(live);
  for (const notice of document.querySelectorAll("[data-shown]")) {
    notice.hidden = document.getElementById(notice.dataset.shown).dataset.state === notice.dataset.state;
  }
  for (const name of ["htmx:afterSwap", "htmx:afterSettle"]) htmx.trigger(live, name, { target: live });
}

const handlers = {
  alive() {},
  ready() {
    failures = 0;
    offline.hidden = true;
  },
  page(data) {
    const cut = data.indexOf("\n");
    [live.dataset.version, unshown] = [data.slice(0, cut), data.slice(cut + 1)];
    show();
  },
  posts(html) {
    const posts = document.getElementById("posts");
    if (posts && !isPressed) patch(posts, html); // otherwise they come with the page, which follows
  },
  log: (detail) => log.dispatchEvent(new CustomEvent("live:log", { detail })),
  leave(to) {
    close();
    const fields = document.querySelectorAll("form[method=post] :is(textarea, input:not([type=hidden]))");
    if ([...fields].some((field) => field.value !== field.defaultValue && field.value !== "on")) ended.hidden = false;
    else if (to) location.assign(to + location.hash);
    else location.reload();
  },
};

holder.addEventListener("htmx:sseBeforeMessage", (event) => {
  event.preventDefault();
  clearTimeout(timer);
  timer = setTimeout(reopen, 1000 * SILENT_SECONDS);
  handlers[event.detail.type](event.detail.data);
});
holder.addEventListener("htmx:sseError", reopen);

function announce(isWatching) {
  if (isWatching) {
    newer.clear();
    paused.hidden = true;
  }
  tabs.postMessage({ tab: me, isWatching });
  (isWatching ? open : close)();
}

tabs.onmessage = ({ data: { tab, isWatching } }) => {
  if (isWatching) newer.add(tab);
  else newer.delete(tab);
  const mayStream = !isRationed || newer.size < MOST_STREAMS;
  if (mayStream === paused.hidden) return;
  paused.hidden = mayStream;
  open();
};

document.addEventListener("visibilitychange", () => announce(!document.hidden));
addEventListener("pagehide", () => announce(false));
addEventListener("pageshow", ({ persisted }) => persisted && announce(true));
for (const name of ["focus", "click"]) addEventListener(name, () => paused.hidden || announce(true));

// Nothing moves between a press and its click.
live.addEventListener("pointerdown", ({ target }) => (isPressed = !!target.closest("a, button, summary, label")));
for (const name of ["pointerup", "pointercancel", "contextmenu", "selectionchange", "scrollend"]) {
  const resume = () => {
    isPressed &&= name === "selectionchange" || name === "scrollend";
    setTimeout(show);
  };
  document.addEventListener(name, resume, true);
}

announce(!document.hidden);
