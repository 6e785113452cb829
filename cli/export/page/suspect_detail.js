// All that is known of one suspect: a row of `suspects` in the JSON of `leaks`, with its `details`.

import {element, refill} from './dom.js';
import {formatBytes, formatCount, formatEstimate} from './format.js';
import {emptyReason, whyNoCurve} from './notices.js';
import {suspectChart} from './suspect_curve.js';
import {ownerLines, suspectStacks} from './suspect_stacks.js';

const verdictMeanings = {
  unreferenced: 'It is still allocated, and a scan found nothing that points to it.',
  growing: 'Its memory kept rising, and nothing explains that.',
  unsure: 'It may be growing, but this recording cannot tell.',
  reclaimable: 'The kernel gives it back under pressure.',
  process: 'It goes when its process or tmpfs file does.',
  steady: 'Its level stopped rising.',
};

export function verdictBadge(suspect) {
  return element('span', {'class': 'verdict', 'data-verdict': suspect.verdict}, suspect.verdict);
}

function suspectFigures(suspect) {
  const figure = (key, title, text) =>
    element('div', {}, element('dt', {}, title), element('dd', {'data-key': key}, text));
  const part = (key, title) => suspect[key] ? figure(key, title, formatBytes(suspect[key])) : null;
  const scanned = Object.entries(suspect.scan || {}).filter(([, count]) => count > 0)
      .map(([state, count]) => `${formatCount(count)} ${state}`).join(', ');
  return element('dl', {class: 'figures'},
      figure('bytes', 'Outstanding', formatEstimate(suspect.bytes, suspect.bytes_error)),
      figure('objects', 'Allocations', formatCount(suspect.objects)),
      part('bytes_per_hour', 'Growth an hour'), part('bytes_reclaimable', 'Reclaimable'),
      part('bytes_process', 'Of processes'), figure('kinds', 'Kinds', suspect.kinds.join(', ')),
      scanned === '' ? null : figure('scan', 'The scan found', scanned));
}

export function drawSuspect(node, data, suspect) {
  refill(node, element('h3', {}, verdictBadge(suspect), element('code', {}, suspect.label)),
      suspectFigures(suspect),
      element('ul', {class: 'reasons'}, ...(suspect.reasons.length > 0 ?
          suspect.reasons.map(({message}) => `${message}.`) :
          [verdictMeanings[suspect.verdict] || null]).map((text) => element('li', {}, text))));
  if (suspect.details === null) {
    node.append(emptyReason('This page has the stacks and curves of the first suspects only; ' +
        'make it with --owner for those of this one.'));
    return;
  }
  const why = whyNoCurve(data, suspect.bytes !== null);
  const chart = why === null ? suspectChart(suspect, data.events) : null;
  node.append(element('h4', {}, 'Where it allocates'), ownerLines(data, suspect),
      element('h4', {}, 'Over time'), chart === null ? emptyReason(why) : chart.node,
      element('h4', {}, 'Stacks, innermost frame first'),
      ...suspectStacks(data, suspect).filter((part) => part !== null));
  if (chart !== null) chart.draw();
}
