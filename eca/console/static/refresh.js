// Keeps a page up to date, and presses its buttons without leaving it.
// Whenever the figures are not current, the page says so and why.

import { morph } from "./morph.js";

const PERIOD = 3000;
const SLOW = 8000; // An answer that takes longer leaves the figures stale.
const PATIENCE = 60000;
const MESSAGE_TIME = 10000;

const { source, recovers } = document.body.dataset;
const toggle = document.getElementById("refreshing");
const message = document.getElementById("message");
let timer, messageTimer, underWay;

class SignInLapsed extends Error {}

const isOff = () => toggle && !toggle.control.checked;

// The text of the console's answer. Otherwise it throws, with the cause as a sentence.
async function ask(address, options) {
  let response, text;
  try {
    const headers = { "X-Requested-With": "fetch" };
    response = await fetch(address, { ...options, headers, redirect: "manual" });
    text = await response.text();
  } catch {
    throw new Error("The console does not answer.");
  }
  if (response.ok) return text;
  if (response.status === 401 || response.type === "opaqueredirect") {
    throw new SignInLapsed("Your sign-in has lapsed.");
  }
  const isPlain = response.headers.get("Content-Type")?.startsWith("text/plain");
  throw new Error((isPlain && text.trim()) || `The answer was HTTP status ${response.status}.`);
}

function markStale(cause, needsSignIn = false) {
  const asOf = document.getElementById("as-of").textContent;
  const text = cause ? `Not up to date: this page is as of ${asOf}. ${cause}` : "";
  const shown = document.getElementById("stale-cause");
  if (shown.textContent !== text) shown.textContent = text; // A screen reader says it once.
  document.getElementById("sign-in").hidden = !needsSignIn;
  document.body.classList.toggle("stale", Boolean(cause));
}

function show(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  if (!page.getElementById("troubles")) throw new Error("The answer is not the console's.");
  const focused = document.activeElement;
  const row = focused.closest("tbody tr");
  const [table, position] = [row?.parentElement, row?.sectionRowIndex];
  const parts = toggle ? ["troubles", "main", "as-of"] : ["troubles"];
  for (const id of parts) morph(document.getElementById(id), page.getElementById(id));
  if (!focused.isConnected) {
    // The nearest place to go on from.
    const near = row?.isConnected ? row : table?.rows[Math.min(position, table.rows.length - 1)];
    const link = near?.isConnected && near.querySelector("a");
    (link || document.getElementById("main")).focus({ preventScroll: true });
  }
}

function stop() {
  clearTimeout(timer);
  underWay?.abort();
  underWay = null;
}

async function refresh() {
  stop();
  const request = (underWay = new AbortController());
  const began = performance.now();
  const mark = (...why) => underWay === request && !recovers && markStale(...why);
  const limits = [
    setTimeout(() => mark("The console or its database is slow to answer."), SLOW),
    setTimeout(() => request.abort(), PATIENCE),
  ];
  try {
    const html = await ask(source, { signal: request.signal });
    if (underWay !== request) return;
    if (recovers) return location.reload();
    show(html);
    mark(isOff() ? "Refresh is off." : "");
  } catch (error) {
    if (recovers && error instanceof SignInLapsed) return location.reload();
    mark(error.message, error instanceof SignInLapsed);
  } finally {
    limits.forEach(clearTimeout);
  }
  if (underWay === request && !isOff() && !document.hidden) {
    // A costly page, such as a search among millions, must not keep the database busy.
    timer = setTimeout(refresh, Math.max(PERIOD, Math.min(3 * (performance.now() - began), 15000)));
  }
}

function say(text, hasFailed = false) {
  clearTimeout(messageTimer);
  message.firstElementChild.textContent = text;
  message.classList.toggle("failed", hasFailed);
  if (text && !hasFailed) messageTimer = setTimeout(() => say(""), MESSAGE_TIME);
}

async function press(event) {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  const button = form.querySelector("button");
  if (button.hasAttribute("aria-disabled")) return;
  button.setAttribute("aria-disabled", "true"); // A disabled button would lose the focus.
  say("");
  try {
    const body = new URLSearchParams(new FormData(form));
    say(await ask(form.action, { method: "POST", body, signal: AbortSignal.timeout(PATIENCE) }));
  } catch (error) {
    if (error instanceof SignInLapsed) {
      const back = location.pathname + location.search;
      return location.assign(`/login?${new URLSearchParams({ back, unsent: 1 })}`);
    }
    say(error.message, true);
  }
  await refresh();
  button.removeAttribute("aria-disabled");
}

// The second half of a double click would meet the button that has taken the first one's place.
function ignoreRepeat(event) {
  const repeats = event.detail > 1 || (event.repeat && event.key === "Enter");
  if (repeats && event.target.form?.method === "post") event.preventDefault();
}

if (source) {
  const dismiss = message.querySelector("button");
  dismiss.hidden = false;
  dismiss.addEventListener("click", () => say(""));
  document.addEventListener("submit", press);
  document.addEventListener("click", ignoreRepeat);
  document.addEventListener("keydown", ignoreRepeat);
  document.addEventListener("visibilitychange", () => !document.hidden && !isOff() && refresh());
  if (toggle) toggle.hidden = false;
  toggle?.addEventListener("change", () => {
    if (!isOff()) return refresh();
    stop();
    markStale("Refresh is off.");
  });
  timer = setTimeout(refresh, PERIOD);
}
