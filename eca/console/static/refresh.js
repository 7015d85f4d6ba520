// Keeps a page up to date. It leaves alone one that the reader is working with.
"use strict";

const PERIOD = 3000;
const toggle = document.getElementById("refreshing");
const main = document.querySelector("main");
let isEdited = false;
let shown = main.innerHTML;

function isInUse() {
  return isEdited || main.contains(document.activeElement) || !getSelection().isCollapsed;
}

async function fetchMain() {
  const response = await fetch(location.href, { redirect: "error" });
  if (!response.ok) throw new Error(response.statusText);
  return new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
}

function show(fresh) {
  const offsets = [...main.querySelectorAll(".scroll, pre")].map((part) => part.scrollLeft);
  shown = fresh.innerHTML;
  main.replaceChildren(...fresh.childNodes);
  main.querySelectorAll(".scroll, pre").forEach((part, at) => (part.scrollLeft = offsets[at] ?? 0));
}

async function refresh() {
  const stale = document.getElementById("stale");
  if (toggle.control.checked && !document.hidden && !isInUse()) {
    try {
      const fresh = await fetchMain();
      if (fresh.innerHTML !== shown && !isInUse()) show(fresh);
      stale.textContent = "";
    } catch {
      stale.textContent = "cannot refresh";
    }
  }
  setTimeout(refresh, PERIOD);
}

if (toggle) {
  toggle.hidden = false;
  main.addEventListener("input", () => (isEdited = true));
  setTimeout(refresh, PERIOD);
}
