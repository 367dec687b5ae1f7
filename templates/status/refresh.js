// Replaces the elements that have `data-refresh`. Reloading the page would discard the text in the search field.
const REFRESH_INTERVAL_MS = 4000;
const REQUEST_TIMEOUT_MS = 5000;

async function refreshPage() {
  // The URL has no query, so that a refresh never repeats a search.
  const response = await fetch(location.origin + location.pathname, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  if (!response.ok) throw new Error(`the server replied with status ${response.status}`);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const element of document.querySelectorAll("[data-refresh]")) {
    // The user may be copying a key.
    if (!getSelection().toString() || !getSelection().containsNode(element, true)) {
      element.replaceWith(page.getElementById(element.id));
    }
  }
}

for (;;) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_INTERVAL_MS));
  if (!document.hidden) {
    document.getElementById("refresh-error").hidden = await refreshPage().then(() => true, () => false);
  }
}
