// What goes where on the page.

import {changeCard} from './balance.js';
import {seriesCard} from './balance_series.js';
import {card, element} from './dom.js';
import {flameCard} from './flame_graph.js';
import {memoryMapCard} from './memory_map.js';
import {isLeadingNotice, noticeList, noticesOfKinds} from './notices.js';
import {isOfFindings, splitOverview, summaryCards} from './summary.js';
import {suspectCards} from './suspects.js';
import {tableCard} from './table.js';
import {timelineCards} from './timeline.js';

// The sheet, and what is concluded from it. The lists that it was summed from come much later.
function isOfSheet(table) {
  return ['', 'growth', 'holders'].includes(table.path);
}

function sheetCards(data) {
  const {sheets} = data;
  const count = sheets === null ? 0 : sheets.times.length;
  const [first, ...rest] = data.account.filter((table) => isOfSheet(table) && !isOfFindings(table))
      .map(tableCard);
  const unfiltered = noticesOfKinds(data, 'filters_unused');
  return [unfiltered && card('wide', unfiltered), first, count > 1 && changeCard(sheets), ...rest,
    count > 2 && sheets.times.at(-1) > 0 && seriesCard(sheets, data.events !== null)];
}

function siteCards(data) {
  const {stat, overview} = data.events.tables;
  const totals = splitOverview(data)[1];
  return [totals && card('half', element('h3', {}, 'Totals'), totals),
    ...[...overview.filter(({path}) => path !== '.'), ...stat].map(tableCard)];
}

// [id, title, cards] for each that has anything to show.
export function pageSections(data) {
  const {events} = data;
  const tables = {...(events && events.tables), account: data.account};
  for (const [view, list] of Object.entries(tables)) {
    for (const table of list) table.view = view;
  }
  const ofLeaks = (areSuspects) => tables.leaks
      .filter(({path}) => (path === 'other_tasks') === areSuspects).map(tableCard);
  const notes = noticeList(data.notices.filter((notice) => !isLeadingNotice(notice)));
  return [
    ['overview', 'Summary', summaryCards(data)],
    ['suspects', 'Suspects', events && [...suspectCards(data), ...ofLeaks(true)]],
    ['account', 'Balance sheet', sheetCards(data)],
    ['timeline', 'Timeline', events && timelineCards(data)],
    ['flames', 'Flame graph', events && [flameCard(data)]],
    ['memory', 'Physical memory',
      events && [memoryMapCard(data), ...tables.pagemap.map(tableCard)]],
    ['sites', 'Call sites', events && siteCards(data)],
    ['outstanding', 'Outstanding', events && ofLeaks(false)],
    ['caches', 'Caches', events && tables.caches.map(tableCard)],
    ['snapshot', 'Snapshot', data.account.filter((table) => !isOfSheet(table)).map(tableCard)],
    ['notes', 'Notes', [notes && card('wide', notes)]],
  ].map(([id, title, cards]) => [id, title, (cards || []).filter(Boolean)])
      .filter(([, , cards]) => cards.length > 0);
}
