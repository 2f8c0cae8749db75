// Brings a part of the page up to date in place. What has not changed stays the very same node, and so keeps its
// selection, focus, typed text and scroll position.

const isSelected = (element) => !getSelection().isCollapsed && getSelection().containsNode(element, true);

// Two elements with one key are the same thing. A link or a button never turns into another under the reader.
function keyOf(element) {
  const link = element.matches("li, tr") ? element.querySelector("a[href]") : element;
  const title = element.firstElementChild?.matches("dt, h2") ? element.firstElementChild.firstChild?.textContent : "";
  const names = ["href", "action", "formaction", "name", "hx-get"].map((name) => link?.getAttribute(name));
  const value = element.matches("button, [type=checkbox], [type=radio]") ? element.value : "";
  return element.id ? `${element.tagName}#${element.id}` : [element.tagName, title, value, ...names].join(" ");
}

function patchChildren(old, fresh, held) {
  const wanted = [...fresh.childNodes];
  const keys = new Map([...old.children].map((each) => [each, keyOf(each)]));
  let next = old.firstChild;
  for (const [index, node] of wanted.entries()) {
    let match = next?.nodeType === node.nodeType ? next : null;
    if (node instanceof Element) {
      const key = keyOf(node);
      const comesLater = (each) => wanted.some((other, at) => at > index && other.isEqualNode(each));
      match = next;
      while (match && keys.get(match) !== key) match = match.nextSibling;
      if (match && !match.isEqualNode(node) && !node.id && comesLater(match)) match = null;
    }
    if (!match) {
      old.insertBefore(node, next);
      continue;
    }
    while (next !== match) next = removed(next);
    next = match.nextSibling;
    if (node instanceof Element) patchElement(match, node, held);
    else if (node.data.startsWith(match.data)) match.appendData(node.data.slice(match.length));
    else match.data = node.data;
  }
  while (next) next = removed(next);
}

function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function patchElement(old, fresh, held) {
  if (old.isEqualNode(fresh) || (old.id && fresh.hasAttribute("hx-preserve"))) return;
  // The end of a log slides as it grows, so it waits while someone reads further up.
  if (old.matches(".tail") && (old.scrollTop < 0 || isSelected(old))) return held.push(old);
  if (old.matches("details[open]")) fresh.open = true;
  else if (old.matches("details") && old.dataset.closed) Object.assign(fresh, { open: false }).dataset.closed = "1";
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  patchChildren(old, fresh, held);
}

// Says whether all of it was done.
export function patch(element, html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  const [focused, held] = [document.activeElement, []];
  const kept = [...element.querySelectorAll("[id]:is([hx-preserve], details[open], textarea, input:not([type=hidden]))")];
  patchChildren(element, document.adoptNode(template.content), held);
  // These were inside something that moved, and so were made anew.
  for (const old of kept.filter((each) => !each.isConnected)) {
    const fresh = document.getElementById(old.id);
    if (old.matches("details:not([hx-preserve])")) fresh?.setAttribute("open", "");
    else fresh?.replaceWith(old);
  }
  if (focused.id && focused !== document.activeElement) document.getElementById(focused.id)?.focus({ preventScroll: true });
  return !held.length;
}

document.addEventListener("click", ({ target }) => {
  const details = target.closest("#live summary")?.parentElement;
  if (details) details.dataset.closed = details.open ? "1" : "";
});
