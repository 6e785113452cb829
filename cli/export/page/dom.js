// Makes elements. Names come from other people's machines, so they reach the page only as text
// nodes, never as markup. A null child is left out.

export function fill(node, attributes, children = []) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter((child) => child !== null));
  return node;
}

export function refill(node, ...children) {
  node.replaceChildren();
  return fill(node, {}, children);
}

export function element(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function shape(tag, attributes = {}, ...children) {
  return fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

export function button(attributes, onClick, ...children) {
  const node = element('button', {type: 'button', ...attributes}, ...children);
  node.addEventListener('click', onClick);
  return node;
}

// The address holds its text, so the browser must not bring back one of its own.
export function searchBox(label, onInput) {
  const node = element('input', {'type': 'search', 'placeholder': label, 'aria-label': label,
    'autocomplete': 'off', 'autocapitalize': 'off', 'spellcheck': 'false'});
  node.addEventListener('input', () => onInput(node.value));
  return node;
}

export function note(text) {
  return element('p', {class: 'note'}, text);
}

// `size` is 'wide' or 'half'.
export function card(size, ...children) {
  return element('div', {class: `card ${size}`}, ...children);
}

export function toolbar(...children) {
  return element('div', {class: 'toolbar'}, ...children);
}

// `entries` are [class of the swatch, label].
export function legend(entries) {
  return element('span', {class: 'legend'}, ...entries.map(
      ([kind, label]) => element('span', {}, element('i', {class: kind}), label)));
}

// As in the style sheets.
export function isNarrow() {
  return matchMedia('(max-width: 700px)').matches;
}
