// The flame graph's card: the choice of graph, the search and the zoom.

import {button, card, element, legend, note, refill, searchBox, toolbar} from './dom.js';
import {flameCanvas} from './flame_canvas.js';
import {matchButtons, matchingFunctions, matchSummary} from './flame_search.js';
import {formatWeight, layOutFlames} from './flame_tree.js';
import {emptyReason, noticeList, whyNoAllocations} from './notices.js';
import {adjustState, stateOf, takeStep, watch} from './state.js';

const weightTitles = {bytes: 'Bytes allocated', outstanding: 'Bytes outstanding',
  waste: 'Bytes wasted', hits: 'Allocations'};

function nameOfGraph(graph) {
  return `${graph.kind}.${graph.weight}`;
}

// By default the recorder takes stacks for pages alone.
function chosenGraph(graphs) {
  return graphs.find((graph) => nameOfGraph(graph) === stateOf('graph')) ||
      graphs.find((graph) => graph.has_stacks) || graphs[0];
}

// Buttons for one member of a graph, 'kind' or 'weight'. The other stays as it is, if it can.
function graphChoice(graphs, member, titles) {
  const other = member === 'kind' ? 'weight' : 'kind';
  const graphWith = (value) => {
    const able = graphs.filter((graph) => graph[member] === value);
    return able.find((graph) => graph[other] === chosenGraph(graphs)[other]) ||
        (member === 'kind' ? able[0] : undefined);
  };
  const buttons = titles.filter(([value]) => graphs.some((graph) => graph[member] === value))
      .map(([value, title]) => button({value},
          () => takeStep('flames', {graph: nameOfGraph(graphWith(value)), zoom: ''}), title));
  watch(() => [stateOf('graph')], () => buttons.forEach((node) => {
    node.setAttribute('aria-pressed', chosenGraph(graphs)[member] === node.value);
    node.disabled = graphWith(node.value) === undefined;
  }));
  return element('div', {'class': 'choice', 'role': 'group', 'aria-label': member}, ...buttons);
}

function flameRemarks(data, graph, nodes) {
  const {things} = data.events.kinds.find(({key}) => key === graph.kind);
  if (graph.total === 0) {
    const why = {outstanding: `All ${things} were freed again.`,
      waste: `None of the ${things} got more bytes than were asked for.`};
    return [emptyReason(why[graph.weight] || `These ${things} have no bytes.`)];
  }
  const folded = nodes.some((node) => node.kind === 'folded');
  return [noticeList(data.notices.filter(({kind, message}) =>
    kind === 'no_stacks' && message.includes(` ${graph.kind} `))),
  note('Callers are above callees. A click or Enter zooms in, and Escape zooms out.' + (folded ?
      ` Branches under ${formatWeight(graph, graph.least)} or deeper than ` +
      `${data.events.flames.depth} calls are folded; kmem-report callgraph has them.` : ''))];
}

export function flameCard(data) {
  const {kinds, flames: {graphs, frames}} = data.events;
  if (graphs.length === 0) return card('wide', emptyReason(whyNoAllocations(data, kinds)));
  const zoomTo = (node) => takeStep('flames', {zoom: node && node.index ? `${node.index}` : ''});
  const {canvas, readout, draw} = flameCanvas(zoomTo);
  const search = searchBox('Search functions', (text) => adjustState('flames', {search: text}));
  const reset = button({}, () => zoomTo(null), 'Reset zoom');
  const matched = element('output');
  const matchList = element('div', {class: 'matches'});
  const remarks = element('div');

  let nodes = [];
  watch(() => [stateOf('graph')], () => {
    nodes = layOutFlames(chosenGraph(graphs), frames);
    refill(remarks, ...flameRemarks(data, chosenGraph(graphs), nodes));
  });
  watch(() => [stateOf('search'), stateOf('zoom'), stateOf('graph'), canvas.clientWidth],
      (text, zoom) => {
        const graph = chosenGraph(graphs);
        const focus = nodes[Number(zoom)] || nodes[0];
        const found = matchingFunctions(graph, frames, text);
        search.value = text;
        reset.disabled = focus.parent === null;
        matched.textContent = text.trim() === '' ? '' : matchSummary(graph, nodes, found);
        refill(matchList, ...matchButtons(graph, frames, nodes, found, (node) => {
          zoomTo(node);
          canvas.focus({preventScroll: true});
        }));
        draw(graph, nodes, focus, new Set(found.map(([frame]) => frame)));
      });

  return card('wide',
      toolbar(graphChoice(graphs, 'kind', kinds.map(({key, title}) => [key, title])),
          graphChoice(graphs, 'weight', Object.entries(weightTitles)),
          legend([['user', 'user space'], ['kernel', 'kernel'], ['module', 'module']])),
      toolbar(search, reset, matched), matchList, canvas, readout, remarks);
}
