// Finds functions in a flame graph. Its `functions` are [frame, weight], the heaviest first, and
// include those of folded branches.

import {button, element, note} from './dom.js';
import {formatWeight} from './flame_tree.js';
import {counted, formatShare} from './format.js';
import {matchingLabels} from './pasted.js';

export function matchingFunctions(graph, frames, text) {
  if (text.trim() === '') return [];
  const labels = matchingLabels(graph.functions.map(([frame]) => frames[frame][0]), text);
  return graph.functions.filter(([frame]) => labels.has(frames[frame][0]));
}

// An allocation counts once, however many of its frames match.
function weightOfMatches(nodes, matches) {
  const covered = new Set();
  let weight = 0;
  for (const node of nodes) {
    if (matches.has(node.frame) && !covered.has(node.parent)) weight += node.weight;
    if (matches.has(node.frame) || covered.has(node.parent)) covered.add(node);
  }
  return weight;
}

export function matchSummary(graph, nodes, found) {
  if (found.length === 0) {
    return graph.functions_omitted > 0 ? 'No function matches, but the lightest are left out' :
        'No function in this graph matches';
  }
  const weight = Math.max(found[0][1],
      weightOfMatches(nodes, new Set(found.map(([frame]) => frame))));
  const isExact = found.length === 1 || !nodes.some((node) => node.kind === 'folded');
  return `Matched ${isExact ? '' : 'at least '}${formatWeight(graph, weight)}, ` +
      formatShare(weight, graph.total);
}

// A button for each function, which leads to its widest box however thin that is.
export function matchButtons(graph, frames, nodes, found, zoomTo) {
  const few = 8;
  const buttons = found.slice(0, few).map(([frame, weight]) => {
    const [widest] = nodes.filter((node) => node.frame === frame)
        .sort((a, b) => b.weight - a.weight);
    const parts = [element('code', {}, frames[frame][0]), ` ${formatWeight(graph, weight)}`];
    return widest ? button({}, () => zoomTo(widest), ...parts) :
        element('span', {}, ...parts, ', all in folded branches');
  });
  return [...buttons,
    found.length > few ? note(`and ${counted(found.length - few, 'lighter function')}`) : null];
}
