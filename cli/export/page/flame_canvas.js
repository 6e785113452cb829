// The boxes of a flame graph, and the ways to move among them.

import {element, isNarrow, refill} from './dom.js';
import {flameBoxes, formatWeight, nextFlameBox} from './flame_tree.js';
import {formatShare} from './format.js';
import {makeReadout} from './readout.js';

// The same function has the same tint everywhere.
function tintOf(label) {
  let hash = 0;
  for (let i = 0; i < label.length; i++) hash = (hash * 31 + label.charCodeAt(i)) % 9973;
  return `tint${hash % 3}`;
}

function describeFlame(graph, node) {
  const self = node.weight > node.used && node.used > 0 ?
      `${formatWeight(graph, node.weight - node.used)} in this function itself` : null;
  return [node.label,
    `${formatWeight(graph, node.weight)}, ${formatShare(node.weight, graph.total)} of all`, self,
    node.kind === 'user' ? node.object : null].filter((line) => line !== null);
}

function flameElement(graph, {node, left, width, match}, focus, rowHeight) {
  const label = node.parent === null ? `all: ${formatWeight(graph, node.weight)}` : node.label;
  const part = element('div', {class: `${node.kind} ${tintOf(node.label)}`},
      width > 24 ? label : '');
  part.classList.toggle('match', match);
  part.classList.toggle('above', node.depth < focus.depth);
  Object.assign(part.style,
      {left: `${left}px`, width: `${width}px`, top: `${node.depth * rowHeight}px`});
  return part;
}

// `zoomTo` gets a node, or null for the whole.
export function flameCanvas(zoomTo) {
  const canvas = element('div', {class: 'flames'});
  const view = {graph: null, focus: null, boxes: []};
  const boxAt = (event) => view.boxes.find((box) => box.element === event.target);
  const boxInFocus = () => view.boxes.find((box) => box.node === view.focus);
  const readout = makeReadout(canvas, 'Flame graph', {
    at: boxAt,
    first: boxInFocus,
    next: (box, key) => nextFlameBox(view.boxes, box, key),
    show: (box) => {
      for (const marked of canvas.querySelectorAll('.chosen')) marked.classList.remove('chosen');
      box.element.classList.add('chosen');
      return describeFlame(view.graph, box.node);
    },
  });
  canvas.addEventListener('click', (event) => {
    if (boxAt(event)) zoomTo(boxAt(event).node);
  });
  canvas.addEventListener('keydown', (event) => {
    if (event.key === 'Enter' && readout.current()) zoomTo(readout.current().node);
    if (event.key === 'Escape') zoomTo(null);
  });

  const draw = (graph, nodes, focus, matches) => {
    const rowHeight = isNarrow() ? 25 : 19;
    const boxes = flameBoxes(nodes, focus, matches, canvas.clientWidth);
    for (const box of boxes) box.element = flameElement(graph, box, focus, rowHeight);
    Object.assign(view, {graph, focus, boxes});
    refill(canvas, ...boxes.map((box) => box.element));
    canvas.classList.toggle('searching', matches.size > 0);
    canvas.style.height = `${rowHeight * Math.max(0, ...boxes.map((box) => box.node.depth + 1))}px`;
    readout.clear();
    readout.node.hidden = boxes.length === 0;
    if (focus.parent !== null || document.activeElement === canvas) readout.choose(boxInFocus());
  };
  return {canvas, readout: readout.node, draw};
}
