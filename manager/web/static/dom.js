// Builds elements. A string only ever becomes a text node, so nothing a user wrote is markup.

// el("a.button", { href }, "Text"). The properties are optional; absent children are skipped.
export function el(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (rest[0]?.constructor === Object) {
    const { style, data, ...properties } = rest.shift();
    Object.assign(element, properties);
    Object.assign(element.style, style);
    Object.assign(element.dataset, data);
  }
  element.append(...present(rest));
  return element;
}

const present = (children) => children.flat(2).filter((child) => child != null && child !== false);

// Changes only what differs, so that a refresh keeps the selection, the focus and a click under way.
export function update(parent, ...children) {
  const wanted = present(children).map((child) => child instanceof Node ? child : new Text(child));
  wanted.forEach((child, place) => {
    const old = parent.childNodes[place];
    if (!old) parent.append(child);
    else if (child instanceof Element && old.cloneNode().isEqualNode(child.cloneNode())) {
      update(old, [...child.childNodes]);
    } else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

export function card(title, aside, ...content) {
  return el("section.card", el("div.heading", el("h2", title), el("span.aside", aside)), ...content);
}

// A heading that starts with ">" aligns its column right; "~" hides it on a narrow screen.
export function table(headings, rows) {
  const kind = (place) => ({ ">": ".number", "~": ".optional" })[headings[place][0]] ?? "";
  return el("div.scroll", el("table",
    el("thead", el("tr", headings.map((text, place) => el(`th${kind(place)}`, text.replace(/^[>~]/, ""))))),
    el("tbody", rows.map((row) => el("tr", row.map((cell, place) => el(`td${kind(place)}`, cell)))))));
}

export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const meter = (share) => el("div.meter", el("div", { style: { width: percent(Math.min(share || 0, 1)) } }));
export const badge = (state) => el("span.badge", { data: { state } }, state);
export const empty = (text) => el("p.empty", text);
export const field = (label, control) => el("label", el("span", label), control);
export const choice = (name, options) =>
  el("select", { name }, options.map(([value, text]) => el("option", { value }, text ?? value)));
