// The list of suspects, beside the details of the one that is chosen.

import {button, card, element, isNarrow, note, refill, searchBox, toolbar} from './dom.js';
import {counted, formatBytes, formatCount, formatEstimate} from './format.js';
import {emptyReason, whyNoAllocations} from './notices.js';
import {matchingLabels} from './pasted.js';
import {adjustState, goTo, stateOf, takeStep, watch} from './state.js';
import {drawSuspect, verdictBadge} from './suspect_detail.js';

export function whyNoSuspects(data) {
  if (data.events.suspects.omitted > 0) return 'The page was made with --limit 0.';
  const left = /--older|--suppressions/.test(data.choices) ? `, after ${data.choices}` : '';
  return whyNoAllocations(data, data.events.kinds) || `Nothing is outstanding at the end${left}.`;
}

export function suspectButton(suspect, onClick) {
  const rate = suspect.bytes_per_hour ? `+${formatBytes(suspect.bytes_per_hour)} an hour` : '';
  return button({class: 'suspect'}, onClick, element('code', {}, suspect.label),
      element('b', {}, formatEstimate(suspect.bytes, suspect.bytes_error)), verdictBadge(suspect),
      element('span', {class: 'rate'}, rate));
}

function suspectList(data, chosen, detail) {
  const {rows, omitted, note: remark} = data.events.suspects;
  const list = element('div', {class: 'suspects'});
  const found = element('output');
  const filter = searchBox('Filter owners', (text) => adjustState('suspects', {owners: text}));
  const more = button({class: 'more'},
      () => adjustState('suspects', {'owners.all': stateOf('owners.all') ? '' : '1'}));
  const choose = (suspect) => {
    // Below the list, or above the window, the details would change out of sight.
    const box = detail.getBoundingClientRect();
    const isBeside = box.left > list.getBoundingClientRect().right && box.top >= 0;
    (isBeside ? takeStep : goTo)('suspect', {suspect: suspect.label, stacks: ''});
  };
  let shown = [];
  watch(() => [stateOf('owners'), stateOf('owners.all'), isNarrow()], (text, all, narrow) => {
    const few = narrow ? 5 : 10;
    const labels = matchingLabels(rows.flatMap((row) => [row.label, row.verdict]), text);
    const matching = rows.filter((row) => labels.has(row.label) || labels.has(row.verdict));
    shown = matching.slice(0, all ? Infinity : few);
    refill(list, ...shown.map((suspect) => suspectButton(suspect, () => choose(suspect))));
    filter.value = text;
    found.textContent = text.trim() === '' ? '' :
        `${formatCount(matching.length)} of ${formatCount(rows.length)}`;
    more.hidden = matching.length <= few;
    more.textContent = all ? 'Show fewer' : `Show ${counted(matching.length, 'owner')}`;
  });
  // Apart from the list, so that the button that was pressed keeps the focus.
  watch(() => [chosen().label, stateOf('owners'), stateOf('owners.all'), isNarrow()],
      () => shown.forEach(
          (suspect, i) => list.children[i].setAttribute('aria-pressed', suspect === chosen())));
  return card('list', toolbar(element('h3', {}, 'Owners'), found, filter), list, more,
      omitted > 0 ? note(`This page lacks ${counted(omitted, 'more owner')}; ` +
          'kmem-report leaks --suspects has them all.') : null,
      remark ? note(remark) : null);
}

export function suspectCards(data) {
  const {rows} = data.events.suspects;
  if (rows.length === 0) return [card('wide', emptyReason(whyNoSuspects(data)))];
  const chosen = () => rows.find((row) => row.label === stateOf('suspect')) || rows[0];
  const detail = element('div', {class: 'card detail', id: 'suspect'});
  const list = suspectList(data, chosen, detail);
  watch(() => [chosen().label, detail.clientWidth], () => drawSuspect(detail, data, chosen()));
  return [list, detail];
}
