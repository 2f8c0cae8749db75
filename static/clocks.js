// Keeps "5 min ago" and a running job's elapsed time true, since a page is sent again only when something happens.
"use strict";

(() => {
  // The times on a page are the server's, and this machine's clock may be wrong.
  const skew = Date.parse(document.currentScript.dataset.now) - Date.now();
  const secondsSince = (time) => Math.max(0, Math.floor((Date.now() + skew - Date.parse(time)) / 1000));
  const UNITS = [[86400, "d"], [3600, "h"], [60, "min"]];

  function duration(seconds) {
    const minutes = Math.floor(seconds / 60);
    if (minutes >= 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
    return minutes ? `${minutes} min ${seconds % 60} s` : `${seconds} s`;
  }

  function ago(seconds) {
    const [size, unit] = UNITS.find(([size]) => seconds >= size) ?? [];
    return size ? `${Math.floor(seconds / size)} ${unit} ago` : "just now";
  }

  function write(element, text) {
    if (element.textContent === text) return;
    const selection = getSelection();
    if (selection.isCollapsed || !selection.containsNode(element, true)) element.textContent = text;
  }

  function tick() {
    for (const each of document.querySelectorAll("time.ago")) write(each, ago(secondsSince(each.dateTime)));
    for (const each of document.querySelectorAll("[data-started]")) {
      const seconds = secondsSince(each.dataset.started);
      write(each, duration(seconds));
      each.classList.toggle("overdue", seconds > 1.5 * each.dataset.usual + 5);
    }
  }

  tick();
  setInterval(tick, 1000);
  // A fragment that has just arrived has empty timers.
  new MutationObserver(() => document.querySelector("[data-started]:empty") && tick())
    .observe(document.body, { childList: true, subtree: true });
})();
