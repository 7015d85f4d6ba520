// Brings an element up to date in place. What has not changed is left alone, and so keeps its
// focus, selection, scroll position and typed text. A `data-key` tells a node from its siblings.

const keyOf = (node) => node.dataset?.key;
const isSame = (a, b) => a.nodeName === b.nodeName && keyOf(a) === keyOf(b);
const READERS_OWN = ["open", "aria-disabled"];

export function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old instanceof Element) {
    copyAttributes(old, fresh);
    morphChildren(old, fresh);
  } else {
    old.nodeValue = fresh.nodeValue;
  }
}

function copyAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (READERS_OWN.includes(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

// Nodes are added and removed but never moved, since a node that moves loses the focus.
function morphChildren(old, fresh) {
  const children = [...fresh.childNodes];
  const awaited = new Set(children.map(keyOf).filter(Boolean));
  let next = old.firstChild;
  const removeUpTo = (end) => {
    while (next !== end) {
      const gone = next;
      next = next.nextSibling;
      gone.remove();
    }
  };
  for (const child of children) {
    const twin = findTwin(child, next, awaited);
    awaited.delete(keyOf(child));
    if (twin) {
      removeUpTo(twin);
      next = twin.nextSibling;
      morph(twin, child);
    } else {
      old.insertBefore(child, next);
    }
  }
  removeUpTo(null);
}

function findTwin(fresh, from, awaited) {
  for (let node = from; node; node = node.nextSibling) {
    if (isSame(node, fresh)) return node;
    if (awaited.has(keyOf(node)) || !(fresh instanceof Element)) break;
  }
  return null;
}
