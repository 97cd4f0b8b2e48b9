// Describes elements as values, and changes the document only where it differs from them, so that
// scroll, focus and selection survive an update. A string always becomes text, never markup.

export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  const className = [...classes, props?.class].filter(Boolean).join(" ");
  return { tag: tag || "div", props: { ...props, class: className || null }, children: listed(children) };
}

function listed(children) {
  return children.flat(Infinity).filter((each) => each || each === 0);
}

export function render(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, listed(children));
  // An element loses the focus when it is moved.
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

function patchChildren(parent, children) {
  const existing = new Map([...parent.childNodes].map((node) => [node.identity, node]));
  const counts = {};
  const nodes = children.map((child) => {
    const kind = child.tag ? `${child.tag}/${child.props.key ?? ""}` : "text";
    const identity = `${kind}/${(counts[kind] = (counts[kind] ?? 0) + 1)}`;
    const node = existing.get(identity) ?? (child.tag ? document.createElement(child.tag) : new Text());
    existing.delete(identity);
    node.identity = identity;
    if (child.tag) patchElement(node, child);
    else if (node.data !== String(child)) node.data = child;
    return node;
  });
  existing.forEach((node) => node.remove());
  nodes.forEach((node, position) => {
    if (parent.childNodes[position] !== node) parent.insertBefore(node, parent.childNodes[position] ?? null);
  });
}

// `mounted` is given the element, and then fills it itself.
function patchElement(element, { props: { key, mounted, style, value, ...attributes }, children }) {
  for (const name of Object.keys({ ...element.given, ...attributes })) {
    const wanted = attributes[name];
    if (wanted === element.given?.[name]) continue;
    if (name.startsWith("on")) element[name] = wanted ?? null;
    else if (wanted === false || wanted == null) element.removeAttribute(name);
    else element.setAttribute(name, wanted === true ? "" : wanted);
  }
  element.given = attributes;
  for (const [name, text] of Object.entries(style ?? {})) element.style.setProperty(name, text);
  if (mounted) mounted(element);
  else patchChildren(element, children);
  // What someone is typing or choosing is left alone.
  if (value !== undefined && element !== document.activeElement) element.value = value;
}
