// A diff's layout, which this browser remembers: side by side or not, and with its tree of files or not.
"use strict";

const layouts = { split: false, tree: true };
let awaited = null;
try {
  Object.assign(layouts, JSON.parse(localStorage.getItem("diff")));
} catch {}

function layOut() {
  for (const group of document.querySelectorAll(".layouts")) group.hidden = false;
  for (const button of document.querySelectorAll("[data-layout]")) button.ariaPressed = layouts[button.dataset.layout];
  document.body.classList.toggle("split", layouts.split);
  document.body.classList.toggle("no-tree", !layouts.tree);
  if (!layouts.split) return;
  // A line that is on both sides is sent once.
  for (const code of document.querySelectorAll(".viewer .same > code:only-of-type")) {
    code.after(Object.assign(code.cloneNode(true), { className: "twin", ariaHidden: true }));
  }
}

document.addEventListener("click", ({ target }) => {
  const link = target.closest(".tree a");
  if (link) document.querySelector(link.hash).open = true;
  if (link) awaited = document.querySelector(`${link.hash} .later`) && link.hash;
  const name = target.dataset.layout;
  if (!name) return;
  layouts[name] = !layouts[name];
  layOut();
  localStorage.setItem("diff", JSON.stringify(layouts));
});

// Files that arrive above the chosen one would push it out of sight.
document.addEventListener("htmx:afterSettle", () => {
  layOut();
  if (awaited) document.querySelector(awaited)?.scrollIntoView();
  if (!document.querySelector(".diff .htmx-request")) awaited = null;
});
layOut();
