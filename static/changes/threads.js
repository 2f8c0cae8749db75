// The comments that were sent. The server lists them under their reviews, and a copy of each goes under its line.
import { fileAt, files, onChange, put, reveal } from "./lines.js";
import { forget, restoreFields, send } from "./forms.js";

const live = document.getElementById("live");
const copies = new Map();

function copyOf(thread) {
  const copy = thread.cloneNode(true);
  for (const each of [copy, ...copy.querySelectorAll("[id]")]) each.removeAttribute("id");
  copy.classList.add("under-line");
  copy.open = !("resolved" in thread.dataset);
  return copy;
}

onChange(() => {
  for (const thread of live.querySelectorAll(".comment-thread")) {
    let shown = copies.get(thread.id);
    // Once the branch has moved, the server's line numbers are no longer those of this diff.
    if (!shown && thread.dataset.line && thread.dataset.checkin === files.dataset.checkin) {
      copies.set(thread.id, (shown = { copy: copyOf(thread), place: { ...thread.dataset } }));
    }
    if (!shown) continue;
    const focused = shown.copy.contains(document.activeElement) && document.activeElement;
    if (shown.copy.dataset.version !== thread.dataset.version && !(focused.type === "textarea" && focused.value)) {
      shown.copy.replaceWith((shown.copy = copyOf(thread)));
      if (focused) shown.copy.querySelector("summary").focus();
    }
    put(shown.copy, shown.place);
    thread.querySelector(".to-line").hidden = !fileAt(shown.place);
  }
  restoreFields();
});

live.addEventListener("click", ({ target }) => {
  if (target.matches(".to-line")) reveal(copies.get(target.closest(".comment-thread").id).copy);
});

document.addEventListener("submit", async (event) => {
  const { target: form, submitter } = event;
  if (!form.matches(".comment-thread .answer-form")) return;
  event.preventDefault();
  if (!(await send(form, submitter))) return;
  forget(form);
  form.closest("details").querySelector("summary").focus();
  htmx.ajax("GET", live.getAttribute("hx-get"), { source: live, target: live });
});
