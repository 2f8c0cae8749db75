// What every page does. static/live/ keeps the live ones up to date.
"use strict";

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
