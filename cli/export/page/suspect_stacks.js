// The stacks and source lines of one suspect. A frame's `source` is null, or as in the text
// of `leaks --lines`.

import {button, element, note} from './dom.js';
import {counted, formatBytes} from './format.js';
import {emptyReason, reasonOfNotice} from './notices.js';
import {adjustState, goTo, stateOf} from './state.js';

function frameItem(frame, role) {
  return element('li', {class: `${role} ${frame.user ? 'of-user' : ''}`},
      element('span', {class: 'place'}, frame.label),
      frame.source === null ? null : element('span', {class: 'source'}, frame.source));
}

// Where the owner asks for the memory.
export function ownerLines(data, suspect) {
  const {frames} = data.events.suspects;
  const calls = [...new Set(suspect.details.stacks.rows.map((stack) => frames[stack.owner]))];
  const why = reasonOfNotice(data, 'no_lines') || 'The capture has no address to look it up by.';
  return element('div', {class: 'calls'},
      element('ul', {class: 'frames'}, ...calls.map((frame) => frameItem(frame, 'owner'))),
      calls.some((frame) => frame.source === null) ?
          emptyReason(`The source line is unknown. ${why}`) : null);
}

function stackBlock(data, suspect, stack, index) {
  const {frames} = data.events.suspects;
  const kind = data.events.kinds.find(({key}) => key === stack.kind);
  const roleOf = (i) => {
    if (i === stack.owner_at) return 'owner';
    return i < stack.owner_at ? 'allocator' : 'caller';
  };
  const search = suspect.function || '';
  const graph = `${kind.key}.${kind.sized ? 'outstanding' : 'hits'}`;
  const opened = () => (stateOf('stacks') || '0').split('.');
  const summary = element('summary', {}, element('b', {}, formatBytes(stack.bytes)),
      ` in ${counted(stack.objects, kind.unit)} (${kind.key})`);
  const block = element('details', {class: 'stack'}, summary,
      stack.frames.length === 0 ?
          emptyReason('These have no stack; kmem-archive record -g takes one for each.') :
          element('ol', {class: 'frames'},
              ...stack.frames.map((frame, i) => frameItem(frames[frame], roleOf(i)))),
      stack.frames_omitted > 0 ? note(`And ${counted(stack.frames_omitted, 'more frame')}.`) : null,
      button({class: 'more'}, () => goTo('flames', {graph, search, zoom: ''}),
          'Show in the flame graph'));
  block.open = opened().includes(`${index}`);
  summary.addEventListener('click', (event) => {
    event.preventDefault();
    block.open = !block.open;
    const others = opened().filter((one) => one !== `${index}` && one !== 'none');
    if (block.open) others.push(index);
    adjustState('suspect', {stacks: others.join('.') || 'none'});
  });
  return block;
}

export function suspectStacks(data, suspect) {
  const {rows, omitted} = suspect.details.stacks;
  return [...rows.map((stack, index) => stackBlock(data, suspect, stack, index)),
    omitted > 0 ? note(`And ${counted(omitted, 'smaller stack')}; ` +
        'kmem-report leaks --by owner,stack has them all.') : null];
}
