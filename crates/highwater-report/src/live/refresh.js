// @ts-check

const PERIOD_MS = 2000;
/** Figures that are older than this have missed an update. */
const STALE_MS = 4500;
const TIMEOUT_MS = 10000;
const NO_ANSWER = "The exporter isn't answering. If it runs inside a trainer, that job may have ended.";

/** When the request that brought the figures on the page was sent. */
let figuresAt = performance.timeOrigin;
/** Why the last request failed. It is empty if that request succeeded. */
let trouble = "";
let isWaiting = false;

/**
 * Gives each child a key that it keeps from one version of the page to the next: its tag, its id or
 * else its first class, and its number among the siblings that have the same.
 * @param {Node} parent
 * @returns {Map<string, ChildNode>}
 */
function childrenByKey(parent) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  /** @type {Map<string, ChildNode>} */
  const children = new Map();
  for (const child of parent.childNodes) {
    const name = `${child.nodeName} ${child instanceof Element ? child.id || child.classList.item(0) : ""}`;
    counts.set(name, (counts.get(name) ?? 0) + 1);
    children.set(`${name} ${counts.get(name)}`, child);
  }
  return children;
}

/**
 * Whether `node` comes after `next` and holds the focus or the selection, which a move would clear.
 * @param {Node} node
 * @param {Node | null} next
 * @returns {boolean}
 */
function mustStay(node, next) {
  const isInUse = node.contains(document.activeElement) || node.contains(getSelection()?.anchorNode ?? null);
  return isInUse && Boolean(next && next.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING);
}

/**
 * Makes `shown` equal to `fresh`, and touches only what differs. The nodes that stay keep their
 * focus, their scroll position, their selected text and a click that is under way.
 * @param {Node} shown
 * @param {Node} fresh
 * @returns {void}
 */
function patch(shown, fresh) {
  if (!(shown instanceof Element && fresh instanceof Element)) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  const [before, after] = [childrenByKey(shown), childrenByKey(fresh)];
  for (const [key, child] of before) {
    if (!after.has(key)) child.remove();
  }
  let next = shown.firstChild;
  for (const [key, child] of after) {
    const kept = before.get(key);
    if (kept) patch(kept, child);
    // The nodes that are passed over here are moved when their turn comes.
    if (kept && (kept === next || mustStay(kept, next))) next = kept.nextSibling;
    else shown.insertBefore(kept ?? child, next);
  }
}

/** @returns {void} */
function showAge() {
  const [age, banner] = [document.getElementById("age"), document.getElementById("stale")];
  if (!age || !banner) return;
  const elapsed = Math.max(0, Date.now() - figuresAt);
  const seconds = Math.round(elapsed / 1000);
  const isFresh = !trouble && elapsed < STALE_MS;
  const old = seconds < 120 ? `${seconds} s old` : `${Math.round(seconds / 60)} min old`;
  document.body.classList.toggle("fresh", isFresh);
  age.className = isFresh ? "chip good" : "chip bad";
  age.textContent = isFresh ? `live, ${old}` : old;
  banner.hidden = isFresh;
  const warning = `${trouble || "Waiting for the exporter."} The figures below are out of date.`;
  // A screen reader would repeat the alert each time that its text is set.
  if (banner.textContent !== warning) banner.textContent = warning;
}

/**
 * Points a relative link below the page, also where a proxy serves it at `/prefix` with no slash.
 * @param {Document} page
 * @returns {void}
 */
function anchorMetricsLink(page) {
  const link = page.getElementById("metrics");
  const path = link?.getAttribute("href");
  if (link && path?.startsWith("./")) link.setAttribute("href", location.pathname.replace(/\/$/, "") + path.slice(1));
}

/** @returns {Promise<string>} why the page couldn't be updated, or nothing if it was. */
async function update() {
  const sentAt = Date.now();
  // `location.href` may hold a password, and fetch refuses such a URL.
  const url = location.origin + location.pathname + location.search;
  const reply = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (reply.status === 401 || reply.status === 403)
    return "The exporter refuses this login. Reload the page to log in.";
  if (!reply.ok) return `The exporter, or a proxy before it, answers with status ${reply.status}.`;
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (!page.getElementById("stale")) return "Another page answers at this address. Reload to see it.";
  anchorMetricsLink(page);
  for (const part of ["header", "main"]) {
    const [shown, fresh] = [document.querySelector(part), page.querySelector(part)];
    if (shown && fresh) patch(shown, fresh);
  }
  document.title = page.title;
  figuresAt = sentAt;
  return "";
}

/** @returns {Promise<void>} */
async function refresh() {
  showAge();
  if (document.hidden || isWaiting) return;
  isWaiting = true;
  trouble = await update().catch(() => NO_ANSWER);
  isWaiting = false;
  showAge();
}

anchorMetricsLink(document);
showAge();
setInterval(showAge, 500);
setInterval(refresh, PERIOD_MS);
document.addEventListener("visibilitychange", refresh);
