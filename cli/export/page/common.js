'use strict';

// Names come from other people's machines. They reach the page only as text nodes, never as markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter((child) => child !== null));
  return node;
}

function element(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function shape(tag, attributes = {}, ...children) {
  return fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

function button(label, onClick) {
  const node = element('button', {type: 'button'}, label);
  node.addEventListener('click', onClick);
  return node;
}

function note(text) {
  return element('p', {class: 'note'}, text);
}

// `entries` are [class of the swatch, label].
function legend(entries) {
  return element('span', {class: 'legend'}, ...entries.map(
      ([kind, label]) => element('span', {}, element('i', {class: kind}), label)));
}

function formatCount(count) {
  return count.toLocaleString('en-US');
}

function formatBytes(bytes) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB'];
  let unit = 0;
  for (; bytes >= 1024 && unit + 1 < units.length; unit++) bytes /= 1024;
  return `${unit === 0 ? Math.round(bytes) : bytes.toFixed(1)} ${units[unit]}`;
}

function formatShare(part, whole) {
  return `${(100 * part / whole).toFixed(1)}%`;
}

const tooltip = element('div', {class: 'tooltip', role: 'tooltip', hidden: ''});

// `describe` gives the lines to show for a pointer event over `node`, or null for none.
function addTooltip(node, describe) {
  const gap = 14;
  node.addEventListener('pointerleave', () => tooltip.hidden = true);
  node.addEventListener('pointermove', (event) => {
    const lines = describe(event);
    tooltip.hidden = lines === null;
    if (lines === null) return;
    tooltip.replaceChildren(...lines.map((line) => element('div', {}, line)));
    const room = document.documentElement.clientWidth - tooltip.offsetWidth - gap;
    const below = event.clientY + gap + tooltip.offsetHeight < window.innerHeight;
    tooltip.style.left = `${Math.max(0, Math.min(event.clientX + gap, room))}px`;
    tooltip.style.top = `${event.clientY + (below ? gap : -gap - tooltip.offsetHeight)}px`;
  });
}
