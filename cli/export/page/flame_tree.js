// Lays out a flame graph. Its nodes are [depth, frame, weight] in pre-order, and frames are
// [label, object, kind]. A null frame stands for branches that were too small to keep.

import {formatBytes, formatCount} from './format.js';

// Gives each node its parent and its place along the graph's width, under one root.
export function layOutFlames(graph, frames) {
  const root = {index: 0, label: 'all', object: null, kind: 'all', frame: null, depth: 0, start: 0,
    weight: graph.total, parent: null, used: 0};
  const nodes = [root];
  const path = [root];
  for (const [depth, frame, weight] of graph.nodes) {
    const [label, object, kind] = frame === null ? ['(folded)', null, 'folded'] : frames[frame];
    const parent = path[depth];
    const node = {index: nodes.length, label, object, kind, frame, depth: depth + 1,
      start: parent.start + parent.used, weight, parent, used: 0};
    parent.used += weight;
    path[depth + 1] = node;
    nodes.push(node);
  }
  return nodes;
}

// The boxes for a view that `focus` fills, with `left` and `width` in pixels. What is under a pixel
// wide is left out, unless it matches or leads to a match: that is drawn wide enough to be seen.
export function flameBoxes(nodes, focus, matches, pixels) {
  const leading = new Set();
  for (const node of [...nodes].reverse()) {
    if (matches.has(node.frame) || leading.has(node)) leading.add(node.parent);
  }
  const taken = new Set();
  const boxes = [];
  for (const node of nodes) {
    const from = Math.max(node.start, focus.start) - focus.start;
    const to = Math.min(node.start + node.weight, focus.start + focus.weight) - focus.start;
    const box = {node, left: pixels * from / focus.weight,
      width: pixels * (to - from) / focus.weight, match: matches.has(node.frame)};
    const least = box.match ? 5 : leading.has(node) ? 3 : 0;
    if (!(box.width > 0) || Math.max(box.width, least) < 1) continue;
    if (box.width < least) {
      Object.assign(box, {left: Math.min(box.left, pixels - least), width: least});
      const spot = `${least} ${node.depth} ${Math.floor(box.left / least)}`;
      if (taken.has(spot)) continue;
      taken.add(spot);
    }
    boxes.push(box);
  }
  return boxes;
}

// The box that an arrow key leads to.
export function nextFlameBox(boxes, {node}, key) {
  const row = boxes.filter((box) => box.node.depth === node.depth);
  const at = row.findIndex((box) => box.node === node);
  if (key === 'ArrowLeft') return row[at - 1];
  if (key === 'ArrowRight') return row[at + 1];
  if (key === 'ArrowDown') return boxes.find((box) => box.node.parent === node);
  return key === 'ArrowUp' ? boxes.find((box) => box.node === node.parent) : undefined;
}

export function formatWeight(graph, weight) {
  return graph.weight === 'hits' ? formatCount(weight) : formatBytes(weight);
}
