// What a person has typed on a change's page and not sent. The browser keeps it, under their login and the branch.

const prefix = `${document.getElementById("files").dataset.storage}\n`;

export function keep(name, value) {
  try {
    if (value) localStorage.setItem(prefix + name, JSON.stringify(value));
    else localStorage.removeItem(prefix + name);
  } catch {
    document.getElementById("not-kept").hidden = false;
  }
}

export function kept() {
  try {
    const own = Object.entries(localStorage).filter(([key]) => key.startsWith(prefix));
    return new Map(own.sort().map(([key, value]) => [key.slice(prefix.length), JSON.parse(value)]));
  } catch {
    return new Map();
  }
}

export function restoreFields() {
  const values = kept();
  for (const field of document.querySelectorAll("[data-keep]")) {
    if (field !== document.activeElement && values.has(field.dataset.keep)) field.value = values.get(field.dataset.keep);
  }
}

// Says whether the server took it. A refusal is shown in the form, and the page stays as it is.
export async function send(form, submitter) {
  const alert = form.querySelector("[role=alert]");
  if (form.ariaBusy) return false;
  form.ariaBusy = true;
  alert.textContent = "";
  const request = { method: "POST", body: new FormData(form, submitter), headers: { "HX-Request": "true" } };
  const response = await fetch(submitter?.getAttribute("formaction") ?? form.action, request).catch(() => null);
  form.ariaBusy = null;
  if (response?.status === 204) return true;
  if (response?.headers.get("Content-Type")?.startsWith("text/plain")) alert.textContent = await response.text();
  else alert.textContent = "It could not be sent. Reload the page, and try again. What you wrote is kept.";
  return false;
}

export function forget(form) {
  for (const { dataset } of form.querySelectorAll("[data-keep]")) {
    keep(dataset.keep, null);
    for (const field of document.querySelectorAll(`[data-keep="${dataset.keep}"]`)) field.value = "";
  }
}

document.addEventListener("input", ({ target }) => target.dataset.keep && keep(target.dataset.keep, target.value));
document.addEventListener("keydown", ({ key, ctrlKey, metaKey, target }) => {
  if (key === "Enter" && (ctrlKey || metaKey)) target.form?.requestSubmit();
});
