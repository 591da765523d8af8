// Every page works without this file. It keeps pages fresh, and adds a few conveniences.

/** How often a region is fetched again, unless its `data-live` says otherwise. */
const DEFAULT_SECONDS = 1.5;

/** @returns {HTMLElement[]} */
function liveRegions() {
  return [...document.querySelectorAll("[data-live]")].filter((it) => it instanceof HTMLElement);
}

/**
 * Whether replacing it would lose what someone is typing or selecting.
 * @param {HTMLElement} region
 * @returns {boolean}
 */
function isInUse(region) {
  const selection = getSelection();
  const isSelected = selection?.isCollapsed === false && selection.containsNode(region, true);
  return isSelected || region.querySelector("details[open], input:focus") !== null;
}

/**
 * Keeps the keyboard's focus, and how far tables are scrolled.
 * @param {HTMLElement} region
 * @param {HTMLElement} fresh
 */
function replace(region, fresh) {
  const [controls, panes] = ["a, button, summary", ".scroll, .sheet"];
  const focused = [...region.querySelectorAll(controls)].findIndex((it) => it.matches(":focus"));
  const offsets = [...region.querySelectorAll(panes)].map((pane) => pane.scrollLeft);
  region.replaceWith(fresh);
  fresh.querySelectorAll(panes).forEach((pane, index) => {
    pane.scrollLeft = offsets[index] ?? 0;
  });
  const control = fresh.querySelectorAll(controls)[focused];
  if (control instanceof HTMLElement) control.focus({ preventScroll: true });
}

/** @returns {Promise<boolean>} whether the server answered */
async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(20_000) });
  if (response.status === 401) location.reload();
  if (!response.ok) return false;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  showCopyButtons(page);
  for (const region of liveRegions()) {
    const fresh = page.getElementById(region.id);
    if (fresh && !fresh.isEqualNode(region) && !isInUse(region)) replace(region, fresh);
  }
  return true;
}

/** Ends when the server's page no longer marks any region as live. */
async function stayFresh() {
  for (let [first] = liveRegions(); first; [first] = liveRegions()) {
    const seconds = Number(first.dataset.live) || DEFAULT_SECONDS;
    await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
    if (document.hidden) continue;
    const hasAnswered = await refresh().catch(() => false);
    document.getElementById("offline")?.toggleAttribute("hidden", hasAnswered);
  }
}

/** @param {Document} page */
function showCopyButtons(page) {
  for (const button of page.querySelectorAll("[data-copy]")) {
    button.toggleAttribute("hidden", !navigator.clipboard);
  }
}

/** A one-time link has its secret after the `#`, which no server or proxy logs. */
function signInByLink() {
  const [token, secret] = [document.getElementById("token"), location.hash.slice(1)];
  if (!(token instanceof HTMLInputElement) || location.pathname !== "/sign-in" || !secret) return;
  history.replaceState(null, "", location.pathname);
  token.value = secret;
  token.form?.submit();
}

document.addEventListener("click", async ({ target }) => {
  if (!(target instanceof HTMLElement) || !target.dataset.copy) return;
  const text = document.getElementById(target.dataset.copy)?.textContent;
  await navigator.clipboard.writeText(text ?? "");
  target.textContent = "Copied";
});

document.addEventListener("submit", (event) => {
  const question = event.target instanceof HTMLElement && event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

document.addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (!search || event.key !== "/" || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  search.focus();
});

showCopyButtons(document);
signInByLink();
void stayFresh();
