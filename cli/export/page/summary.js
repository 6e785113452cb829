// The answer, on the first screen: is anything growing, and where is the memory?

import {sheetBar} from './balance.js';
import {recordTable, shownColumns} from './cells.js';
import {card, element} from './dom.js';
import {formatBytes, sentence} from './format.js';
import {emptyReason, noticesOfKinds} from './notices.js';
import {goTo} from './state.js';
import {suspectButton, whyNoSuspects} from './suspects.js';
import {tableCard} from './table.js';

// The overview's heading, as [what was recorded, the sums of each kind].
export function splitOverview(data) {
  const table = data.events.tables.overview.find(({path}) => path === '.');
  const isOfKind = ({title}) => data.events.kinds.some((kind) => kind.title === title);
  const columns = shownColumns(table);
  return [columns.filter((column) => !isOfKind(column)), columns.filter(isOfKind)]
      .map((part) => part.length > 0 ? recordTable(table, part) : null);
}

function leadingSuspects(data) {
  const {title, rows} = data.events.suspects;
  if (rows.length === 0) return [emptyReason(whyNoSuspects(data))];
  const [answer, ...rest] = sentence(title.replace(/^Suspects: /, '')).split(', ');
  const mayLeak = rows.filter((row) => ['unreferenced', 'growing', 'unsure'].includes(row.verdict));
  return [element('p', {class: 'answer'}, element('b', {}, answer),
      rest.map((part) => `, ${part}`).join('')),
  element('div', {class: 'suspects'}, ...mayLeak.slice(0, 3).map((suspect) => suspectButton(
      suspect, () => goTo('suspect', {suspect: suspect.label, stacks: ''}))))];
}

function leadingSheet({sheets, account}) {
  if (sheets === null) {
    return [emptyReason(account.length > 0 ? 'There is no balance sheet without /proc/meminfo.' :
        'This file has no snapshot, and so no balance sheet; kmem-archive snapshot takes one.')];
  }
  const when = sheets.snapshots > 1 ? ' at the last snapshot' : '';
  return [sheets.total === null ? null : element('p', {class: 'answer'},
      element('b', {}, formatBytes(sheets.total)), ` in the whole machine${when}`),
  ...sheetBar(sheets)];
}

// The findings of `account`: sentences, each under a "*".
export function isOfFindings(table) {
  return table.record && table.columns.every(({title}) => title === '*');
}

export function summaryCards(data) {
  const findings = data.account.filter(isOfFindings).map(tableCard);
  const sheet = card('half', element('h3', {}, 'Where is the memory?'), ...leadingSheet(data));
  if (data.events === null) return [sheet, ...findings];
  const leaks = card('half', element('h3', {}, 'Is anything leaking?'), ...leadingSuspects(data),
      noticesOfKinds(data, 'blind_spots', 'growth_elsewhere'));
  return [leaks, sheet, ...findings, card('wide facts', splitOverview(data)[0])];
}
