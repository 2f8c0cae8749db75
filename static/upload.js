// The server refuses a form with too many files before it can say why, so the browser says it first.
for (const input of document.querySelectorAll("input[data-most]")) {
  input.addEventListener("change", () => {
    const most = Number(input.dataset.most);
    input.setCustomValidity(input.files.length > most ? `Choose up to ${most} files, or pack them as a ZIP archive.` : "");
    input.reportValidity();
  });
}
