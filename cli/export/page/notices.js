// The notices, and the reasons why a picture is empty.

import {element} from './dom.js';
import {sentence} from './format.js';

// That every figure is an estimate matters as much as a warning does.
export function isLeadingNotice(notice) {
  return notice.warning || notice.kind === 'sampled';
}

// Warnings that differ only in the kind of memory would push the answer off the first screen.
function withKindsJoined(notices) {
  const pattern = /^outstanding (\w+) (bytes are .*)/;
  const partsOf = ({warning, message}) => (warning && pattern.exec(message)) || [];
  return notices.flatMap((notice) => {
    const [, , rest] = partsOf(notice);
    if (rest === undefined) return [notice];
    const alike = notices.filter((other) => partsOf(other)[2] === rest);
    const kinds = new Intl.ListFormat('en-GB').format(alike.map((other) => partsOf(other)[1]));
    return notice === alike[0] ? [{...notice, message: `outstanding ${kinds} ${rest}`}] : [];
  });
}

export function noticeList(notices) {
  if (notices.length === 0) return null;
  return element('ul', {class: 'notices'}, ...withKindsJoined(notices).map((notice) => element(
      'li', {class: isLeadingNotice(notice) ? 'warning' : ''},
      `${notice.warning ? 'Warning' : 'Note'}: ${notice.message}`)));
}

// Those that bear on one picture, to go beside it.
export function noticesOfKinds(data, ...kinds) {
  return noticeList(data.notices.filter((notice) => kinds.includes(notice.kind)));
}

export function emptyReason(text) {
  return element('p', {class: 'empty'}, text);
}

export function reasonOfNotice(data, kind) {
  const notice = data.notices.find((one) => one.kind === kind);
  return notice ? `${sentence(notice.message)}.` : null;
}

// Why there are no allocations of those kinds; null if there are some.
export function whyNoAllocations(data, kinds) {
  const {graphs} = data.events.flames;
  if (kinds.some((kind) => graphs.some((graph) => graph.kind === kind.key))) return null;
  const things = kinds.length === 1 ? kinds[0].things : 'allocations';
  if (!kinds.some((kind) => kind.recorded)) {
    const options = kinds.length === 1 ? ` --${kinds[0].key}` : '';
    return `No ${things} were recorded; kmem-archive record${options} takes them.`;
  }
  if (data.filters === '') return `The recording looked for ${things}, and there were none.`;
  const unmatched = reasonOfNotice(data, 'no_match');
  return `No ${things} pass the filter ${data.filters}.` +
      (unmatched !== null && unmatched.startsWith('--') ? ` ${unmatched}` : '');
}

// Why a level cannot be drawn over time; null if it can.
export function whyNoCurve(data, isSized) {
  if (!isSized) return 'The page size is unknown, and so are the bytes; give --page-size.';
  return data.events.timeline === null ? 'This file shows one moment, so there is no curve.' : null;
}
